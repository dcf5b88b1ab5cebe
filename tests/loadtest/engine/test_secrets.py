"""A secret goes to the target alone, and into nothing that the load tool writes."""

import json

import pytest

from headroom import cli
from headroom.options import config
from headroom.wire.text import explanation, masked, without_echoes
from headroom.wire.urls import is_within, masked_url

REPORTS = ["--html=r.html", "--markdown=r.md", "--junit=r.xml"]


def everything(headroom, run):
    files = [*headroom.folder.glob("r.*"), *headroom.folder.glob("result.json")]
    return "".join([run.out, run.err, *(file.read_text() for file in files)])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("GET /a?token=s3&page=2: failed", "GET /a?token=***&page=***: failed"),
        ("url: /a?s3 (refused)", "url: /a?*** (refused)"),
        ("'/a?czM=='", "'/a?***'"),
        ("http://key:x@host/a#access_token=s3", "http://***@host/a#access_token=***"),
        ("/a;jsessionid=s3", "/a;jsessionid=***"),
        ("/blog?id=[id]", "/blog?id=[id]"),
        ("is it plain http://? See #4, Q&A", "is it plain http://? See #4, Q&A"),
    ],
)
def test_the_urls_in_a_text_are_masked(text, shown):
    assert masked(text) == masked(shown) == shown


def test_a_url_is_masked_past_its_spaces():
    assert masked_url('/a?q={"key": "s3 s3"}&b=s3') == "/a?q=***&b=***"


@pytest.mark.parametrize(
    ("url", "target", "expected"),
    [
        ("http://ann@SHOP.test:80/a", "http://shop.test", True),
        ("https://shop.test/a", "http://shop.test", True),
        ("http://shop.test/a", "https://shop.test", False),
        ("http://shop.test:81", "http://shop.test", False),
        ("http://shop.test.cdn.test", "http://shop.test", False),
        ("http://shop.test@cdn.test", "http://shop.test", False),
    ],
)
def test_only_the_same_site_is_within_the_target(url, target, expected):
    assert is_within(url, target) == expected


def test_what_a_request_carried_is_masked_however_it_comes_back():
    headers = {"Authorization": "Basic YW5uOnB3ZA==", "Accept": "invalid", "X-Pin": 4321}
    body = json.dumps({"user": {"password": 'a"b c&d'}})
    echo = r'invalid: a b/c, a%20b%2Fc, ann, pwd, 4321, a"b c&d, a\"b c&d, in planning'

    hidden = without_echoes(echo, "/a?key=a+b%2Fc", headers, body)

    assert hidden == "invalid: ***, ***, ***, ***, ***, ***, ***, in planning"


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (409, '{"error": {"message": "taken", "row": "s3"}}', "taken"),
        (422, '{"detail": [{"loc": ["body", 0], "msg": "short", "input": "s3"}]}', "body.0: short"),
        (403, '{"user": {"token": "s3"}}', ""),
        (500, '{"detail": "Failing row contains (s3)"}', ""),
        (502, "Traceback:\n  key = s3", ""),
        (503, "busy\n", "busy"),
    ],
)
def test_only_a_replys_stated_reason_is_quoted(status, body, reason):
    assert explanation(status, body.encode()) == reason


def test_credentials_go_to_the_targets_origin_alone(headroom, start_server, user_class):
    target, other = start_server(), start_server()
    locustfile = headroom.locustfile(f"""
        class Visitor({user_class}):
            @task
            def visit(self):
                self.client.get("/?status=302&to=/kept")
                self.client.get("{target.url}/absolute")
                self.client.get("/?status=307&to={other.url}/redirected")
                self.client.get("{other.url}/direct", headers={{"X-Own": "mine"}})
    """)
    url = target.url.replace("://", "://ann:word@")
    run = headroom.quick(
        url, "-f", locustfile, "-H", "X-Api-Key: k3y", "--duration=1s", "--", "--users=2"
    )

    assert run.result["failures"] == 0
    here, there = target.seen()["values"], other.seen()["values"]
    credentials = {"k3y", "Basic YW5uOndvcmQ="}
    assert all(credentials <= set(here[path]) for path in ("/", "/kept", "/absolute"))
    assert credentials.isdisjoint(there["/redirected"] + there["/direct"])
    assert "mine" in there["/direct"]


def test_a_header_is_refused_where_there_are_several_targets(headroom, start_server):
    first, second = start_server(), start_server()
    locustfile = headroom.locustfile(f"""
        class Api(FastHttpUser):
            host, tasks = "{first.url}", [lambda user: user.client.get("/")]
        class Images(Api):
            host = "{second.url}"
    """)
    run = headroom.quick("-f", locustfile, "-H", "X-Api-Key: k3y")

    assert run.status == 2 and "-H is for one service" in run.err
    assert first.seen()["times"] == second.seen()["times"] == []


def test_nothing_that_a_locustfile_sends_is_shown(headroom, server, user_class):
    locustfile = headroom.locustfile(f"""
        import gevent
        SENT = {{"headers": {{"X-Own": "HUSHheader"}}, "json": {{"password": "HUSHbody"}}}}
        class Visitor({user_class}):
            def on_start(self):
                self.client.post("/start?status=403&echo=1&t=HUSHstart", **SENT)
                gevent.spawn(int, "/spawned?t=HUSHgreenlet")
            @task
            def visit(self):
                self.client.get("/cookie?cookie=HUSHcookie", name="/cookie?t=HUSHname")
                self.client.get("/spaced?q=a HUSHspace")
                self.client.get("/away?status=302&to=/moved%3Ft=HUSHtarget")
                self.client.get("/closed?status=302&to=/login%3Ft=HUSHlogin")
                with self.client.post("/own?status=400&echo=1", catch_response=True, **SENT) as r:
                    r.failure(r.text)
                reply = self.client.post("/echo?status=401&echo=1&t=HUSHquery", **SENT)
                events.request.fire(
                    request_type="X", name="/e?t=HUSHevent", response_time=1, response_length=0,
                    exception=ValueError(reply.text),
                )
                raise ValueError(reply.text)
    """)
    flags = ["--duration=1s", "--", "--users=2"]  # so that each gets to the end of its task
    run = headroom.quick(server.url, "-f", locustfile, *REPORTS, *flags)

    details = {error["route"]: error["detail"] for error in run.result["errors"]}
    assert details["POST /echo?status=***&echo=***&t=***"].startswith("refused: ***")
    assert "/spawned?t=***" in run.err
    warnings = {note["code"] for note in run.result["warnings"]}
    assert {"redirect", "task_raised", "on_start_failed"} <= warnings
    assert "HUSH" not in everything(headroom, run)


def test_a_header_that_cannot_be_sent_is_not_quoted(headroom, server, user_class):
    locustfile = headroom.locustfile(f"""
        class Visitor({user_class}):
            tasks = [lambda user: user.client.get("/", headers={{"X-Key": "HUSH\\n"}})]
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=200ms")

    assert run.status and "HUSH" not in everything(headroom, run)


@pytest.mark.parametrize(
    "arguments",
    [
        "check {url} --rate=20 --duration=200ms --warmup=0",
        "peak {url} --connections=1 --duration=1s",
        "check {address} --rate=20",
        "scenario {url} --openapi={url}",
    ],
)
def test_no_command_shows_the_secrets_of_its_url(headroom, server, arguments):
    url = server.url.replace("://", "://HUSHuser:HUSHword@") + "/?status=401&echo=1&t=HUSHquery"
    run = headroom(*arguments.format(url=url, address=url.partition("://")[2]).split())

    assert "/?status=***&echo=***&t=***" in run.out + run.err
    assert "HUSH" not in everything(headroom, run)


def test_the_value_of_an_unknown_argument_is_not_quoted(headroom, server):
    locustfile = headroom.locustfile("class Visitor(HttpUser): tasks = [print]")
    run = headroom.quick(server.url, "-f", locustfile, "--", "--key=HUSH")

    assert "--key=***" in run.err


def test_routes_that_differ_in_their_queries_keep_their_own_limits(headroom, server):
    (headroom.folder / "capacity.toml").write_text(
        'format = 1\n[routes."/a?status=200&t=HUSH"]\nmax-errors = "0%"\n'
        '[routes."GET /a?status=404&t=HUSH"]\nmax-errors = "0%"\n'
    )
    locustfile = headroom.locustfile("""
        import itertools
        numbers = itertools.count()
        class Visitor(FastHttpUser):
            @task
            def visit(self):
                self.client.get("/a?status=200&t=HUSH")
                self.client.get("/a?status=404&t=HUSH")
                self.client.get(f"/a?status=200&t={next(numbers)}")
    """)
    flags = ["--duration=1s", "--", "--users=2"]
    run = headroom.quick("--base-url", server.url, "-f", locustfile, *REPORTS, *flags)

    name, checks = "GET /a?status=***&t=***", run.result["checks"]
    assert set(run.routes) == {name, f"{name} (1)", f"{name} (2)"}
    verdicts = {check["name"]: check["verdict"] for check in checks}
    assert [verdicts[f"{name} ({n}): errors"] for n in (1, 2)] == ["pass", "fail"]
    assert "HUSH" not in everything(headroom, run)


def test_a_saved_result_with_whole_urls_is_drawn_masked_and_serves_as_a_baseline(
    headroom, fixtures
):
    saved = json.loads((fixtures / "check.json").read_text())
    saved["url"] += "/?t=HUSH"
    saved["routes"] = [saved["routes"][0] | {"name": n} for n in ("/a?t=HUSH", "/b?1", "/b?2")]
    (file := headroom.folder / "saved.json").write_text(json.dumps(saved))

    run = headroom("report", file, *REPORTS)

    assert "/a?t=***" in run.out and "HUSH" not in everything(headroom, run)
    baseline = cli._baseline(file, config.load({}), "check")
    assert [route.name for route in baseline.routes] == ["/a?t=***"]
