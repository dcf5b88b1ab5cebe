"""With `--traffic`, the locustfile sends what the log shows, and says what it does not."""

import json
import random
import re
from collections import Counter

import pytest
from flask import abort, request

from headroom.commands.scenario import mix
from headroom.commands.scenario.traffic.lines import NO_REQUEST, UNREADABLE, request_in
from tests.loadtest.apis import shop
from tests.support.projects import run
from tests.support.scenarios import assert_works, everything_in, headroom, load, served


def combined(target, status=200, method="GET"):
    asked = f'"{method} {target} HTTP/1.1" {status} 5'
    return f'10.0.0.1 - - [01/Jan/2030:00:00:00 +0000] {asked} "-" "curl"'


def ours(path, names=""):
    fields = {"logger": "access", "method": "GET", "path": path, "query_names": names}
    return json.dumps(fields | {"status": 200})


def scenario(folder, url, *logs):
    for number, lines in enumerate(logs):
        (folder.parent / f"{folder.name}-{number}.log").write_text("\n".join(lines))
    flags = [f"--traffic=../{folder.name}-{number}.log" for number in range(len(logs))]
    return headroom(folder, "scenario", url, *flags).stdout


def production(lines=20_000):
    """Three in ten are searches. Half of the others ask for one of five products."""
    draw = random.Random(1)
    for _ in range(lines):
        if draw.random() < 0.3:
            yield f"/products?q=PRIVATE{draw.randrange(10**6)}&api_key=HUSH"
        else:
            yield f"/products/{draw.randint(1, draw.choice([5, 100_000]))}"


def assert_is_like_production(app, folder, said):
    assert_works(folder, app.url, said, rate=200)
    asked = app.asked[-700:]
    searches = [query["q"] for _, query in asked if "q" in query]
    ids = Counter(path for path, _ in asked if path != "/products")
    assert len(searches) / len(asked) == pytest.approx(0.3, abs=0.08)
    assert len(set(searches)) > len(searches) * 0.95
    assert sum(count for _, count in ids.most_common(5)) / ids.total() == pytest.approx(
        0.5, abs=0.1
    )
    assert len(ids) / ids.total() == pytest.approx(0.5, abs=0.1)
    return ids


def test_searches_and_ids_are_the_logs_and_stay_out_of_the_locustfile_and_of_git(tmp_path):
    run(["git", "init", "-q"], tmp_path)
    with served(shop.create()) as app:
        said = scenario(tmp_path, app.url, map(combined, production()))
        assert assert_is_like_production(app, tmp_path, said)["/products/3"]

    assert "It covers 100% of the traffic (20,000 of 20,000 requests)." in said
    assert re.search(r"Values from the traffic are in scenario-values/\S+ .* git ignores", said)
    assert "only 20,000 reads, which a longer run repeats" in said
    code = (tmp_path / "locustfile.py").read_text()
    assert "PRIVATE" not in code + said and len(code.splitlines()) < 35
    assert "HUSH" not in everything_in(tmp_path) + str(app.asked)
    assert "scenario-values" not in run(["git", "status", "--short", "-uall"], tmp_path).stdout

    next(tmp_path.glob("scenario-values/*.gz")).unlink()
    check = headroom(tmp_path, "check", app.url, "-f", "locustfile.py", "--rate=9", check=False)
    assert check.returncode == 2 and "is missing. Git ignores it" in check.stdout


def test_ids_that_are_not_here_keep_their_spread_and_our_log_gives_its_searches(tmp_path):
    lines = (ours("/products", "q") if "?" in each else ours(each) for each in production())
    with served(shop.create(first=500_000)) as app:
        said = scenario(tmp_path, app.url, lines)
        assert_is_like_production(app, tmp_path, said)

    assert "each stands for one of this service's" in said and "values of q are made up" in said


def test_one_popular_id_that_is_missing_here_fails_no_request(tmp_path):
    with served(shop.create()) as app:
        app.before_request(lambda: abort(404) if request.path == "/products/4" else None)
        said = scenario(tmp_path, app.url, map(combined, production()))
        assert_works(tmp_path, app.url, said, seconds=1)

    assert "of the log's ids did not work here" in said


def test_it_says_so_when_there_is_less_data_than_in_the_log(tmp_path):
    with served(shop.create(products=50)) as app:
        said = scenario(tmp_path, app.url, map(combined, production()))

    assert "only 50 were found here, so a cache will hit more often" in said


def test_with_no_log_ids_come_from_across_the_data(tmp_path):
    with served(shop.create()) as app:
        said = scenario(tmp_path, app.url)
        assert_works(tmp_path, app.url, said, seconds=2)

    ids = [int(path.split("/")[2]) for path, _ in app.asked[-180:] if path.count("/") == 2]
    assert len({each // 20_000 for each in ids}) >= 4 and len(set(ids)) > len(ids) * 0.9


def test_every_line_that_is_left_out_is_counted_and_skews_nothing(tmp_path):
    own = {"logger": "app", "method": "GET", "path": "/account", "status": 200}
    first = [combined("/products")] * 30 + ["\x00\x01 cut of"] * 30 + [json.dumps(own)] * 50
    second = [combined("/account")] * 10 + [combined("/account", 401)] * 900
    second += [combined("/healthz")] * 7 + [combined("/account", 204, "OPTIONS")] * 2
    with served(shop.create()) as app:
        said = scenario(tmp_path, app.url, first, second)
        result = load(tmp_path, app.url, "--markdown=m", "--html=h", "--junit=j", seconds=1)

    assert "   75.0%  GET /products\n   25.0%  GET /account\n" in said
    assert re.search(r"Lines left out of the traffic: 989\n((  .*\n)+)", said)[1].splitlines() == [
        "  refused with 401: 900",
        "  not about a request: 50",
        "  unreadable: 30",
        "  health checks, metrics and the description: 7",
        "  preflight requests: 2",
    ]
    covers = "100% of the traffic (40 of 40 requests); 30 more of its lines could not be read"
    assert covers in said and result["conditions"]["covers"] == covers
    assert all(covers in (tmp_path / name).read_text().replace("\\", "") for name in "mhj")


def test_a_log_that_is_mostly_unreadable_gives_no_advice_to_search(tmp_path):
    with served(shop.create()) as app:
        said = scenario(tmp_path, app.url, [combined("/account"), "?", "?"])

    assert "less than half" in said and "find" not in said


def test_routes_that_were_seen_once_take_no_share_from_the_busy_one(tmp_path):
    lines = [combined("/account")] * 200_000 + [combined(f"/rare/r{n}") for n in range(187)]
    with served(shop.create(rare_routes=187)) as app:
        said = scenario(tmp_path, app.url, lines)

    weights = list(map(int, re.findall(r"@task\((\d+)", (tmp_path / "locustfile.py").read_text())))
    assert "99.9%  GET /account" in said and len(weights) == 188
    assert max(weights) / sum(weights) == pytest.approx(0.999, abs=0.005)


def test_a_read_whose_values_ask_for_a_change_is_not_replayed(tmp_path):
    targets = ["/products?q=a"] * 3 + ["/products?action=delete&id=4"]
    with served(shop.create()) as app:
        said = scenario(tmp_path, app.url, map(combined, targets))
        load(tmp_path, app.url, seconds=1)

    assert "It covers 75% of the traffic" in said and "could ask for a change" in said
    assert not [query for _, query in app.asked if "action" in query]


TARGET = "/a/1?q=x"
ALB = "https 2030-01-01T00:00:00.1Z app/lb/50dc 10.0.0.1:2817 10.0.0.2:80 0.000 0.001 0.000"
CADDY = {"logger": "http.log.access", "request": {"method": "GET", "uri": TARGET}, "status": 201}
LINES = {
    "nginx": combined(TARGET, 201),
    "ALB": f'{ALB} 201 201 34 366 "GET https://shop.example:443{TARGET} HTTP/2.0" "curl" - -',
    "Caddy": json.dumps(CADDY),
    "Traefik": f'{combined(TARGET, 201)} 7 "web@docker" "http://10.0.0.2:80" 3ms',
    "Traefik's JSON": json.dumps(
        {"RequestMethod": "GET", "RequestPath": TARGET, "DownstreamStatus": 201}
    ),
    "uvicorn": f'INFO:     10.0.0.1:51234 - "GET {TARGET} HTTP/1.1" 201 Created',
    "colour": f'\x1b[32mINFO\x1b[0m: - "\x1b[1mGET {TARGET} HTTP/1.1\x1b[0m" \x1b[32m201 Created',
    "Docker": json.dumps({"log": f"{combined(TARGET, 201)}\n", "stream": "stdout"}),
    "Docker, of JSON": json.dumps({"log": f"{json.dumps(CADDY)}\n", "stream": "stdout"}),
    "compose": f"web-1  | {json.dumps(CADDY)}",
}


@pytest.mark.parametrize("line", LINES.values(), ids=LINES)
def test_each_kind_of_log_is_read(line):
    found = request_in(line)

    assert (found.method, found.status) == ("GET", 201) and found.target.endswith(TARGET)


def test_a_line_that_is_cut_anywhere_is_left_out_or_is_read_rightly():
    for line in LINES.values():
        whole = request_in(line)
        for length in range(1, len(line)):
            assert request_in(line[:length]) in (whole, UNREADABLE, NO_REQUEST), line[:length]


def test_a_request_that_another_task_needs_counts_towards_its_own_share():
    sends = {"POST": Counter(["POST"]), "DELETE": Counter(["POST", "DELETE"])}
    wanted = {"POST": 5, "DELETE": 2}

    assert mix.requests(sends, mix.runs(sends, wanted, [])) == wanted


def test_a_task_that_logs_in_runs_no_more_than_logins_allow():
    sends = {"login": Counter(["login"]), "logout": Counter(["login", "logout"])}

    runs = mix.runs(sends, {"login": 1, "logout": 10}, ["login"])

    assert mix.requests(sends, runs) == {"login": 1, "logout": 1}
