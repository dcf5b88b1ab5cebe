"""The costs and the causes of planted faults, from a real service under real load."""

import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import msgspec
import pytest

from benchmarks.database import SEED
from benchmarks.diagnosis.causes import load
from benchmarks.diagnosis.faults import FAULTS, SETTINGS
from benchmarks.diagnosis.surroundings import slow_service
from headroom.analysis.diagnosis.profile import Pile, Profile, ProfileLine
from tests.support.serving import wait_for

COST = "http_request_cost_seconds_total"
BY_NAME = {fault.name: replace(fault, advice="") for fault in FAULTS}


@pytest.fixture
def planted(books, postgres, framework):
    with postgres.connect() as connection:
        connection.execute(SEED)
    with slow_service() as downstream:
        yield books.start(
            APP_MODULE=f"apps.{framework}_planted:app", DOWNSTREAM=downstream, **SETTINGS
        )


def loaded(serve, fault, *flags):
    port, metrics = (f"http://127.0.0.1:{port}" for port in (serve.port, serve.metrics_port))
    result = load(fault, port, metrics, "--warmup=1s", "--duration=3s", *flags)
    print(result["printed"])
    return result


def open_profile(serve):
    return urllib.request.urlopen(f"http://127.0.0.1:{serve.metrics_port}/profile", timeout=30)


@pytest.mark.threads
def test_each_cost_is_a_metric_of_the_route_that_has_it(planted, framework):
    def of(name, path, **labels):
        route = f"/{path}/" + {"flask": "<int:id>", "fastapi": "{id}"}[framework]
        return planted.metric(name, route=route, **labels)

    paths = ("cpu", "blocking", "rows", "held", "nap")
    for path in paths:
        assert planted.get(f"/{path}/1").status == 200
    wait_for(lambda: all(of(COST, path, kind="total") for path in paths))

    assert [of("http_requests_measured_total", path) for path in paths] == [1] * 5
    assert of(COST, "cpu", kind="cpu") >= 0.03
    assert planted.on_threads or of(COST, "blocking", kind="blocked") >= 0.09
    assert of(COST, "held", kind="outbound") >= 0.45
    assert of("http_request_held_seconds_total", "held", resource="connection") >= 0.5
    assert of(COST, "rows", kind="query") > 0
    # The first use of a connection may send a few statements of its own.
    assert 21 <= of("http_request_queries_total", "rows") < 30
    # A sleep that yields is none of these.
    assert of(COST, "nap", kind="query") == of(COST, "nap", kind="outbound") == 0
    # On threads every request is handed to one, which takes a moment.
    assert of(COST, "nap", kind="thread") <= (0.3 if planted.on_threads else 0)
    assert of(COST, "nap", kind="blocked") + of(COST, "nap", kind="cpu") < 0.3
    wait_for(lambda: planted.metric("worker_cpu_seconds_total") >= 0.03)
    assert planted.metric("worker_memory_bytes") > 2 * 20 * 2**20


@pytest.mark.either_framework
def test_stacks_are_sampled_only_while_someone_asks_on_the_metrics_port(planted):
    def threads():
        return sum(worker.num_threads() for worker in planted.family("gunicorn")[1:])

    assert planted.get("/profile").status == 404
    at_rest = threads()
    with ExitStack() as stack:
        askers = [stack.enter_context(open_profile(planted)) for _ in range(4)]
        with pytest.raises(urllib.error.HTTPError, match="429"):
            open_profile(planted)
        wait_for(lambda: threads() == at_rest + 2)
        for _ in range(5):
            planted.get("/rows/31337?token=hunter2")
        heard = b""
        while b',"rows","own"]' not in heard:
            heard += askers[0].readline()

    for private in (b"31337", b"hunter2", b"FROM", str(planted.folder).encode()):
        assert private not in heard
    wait_for(lambda: threads() == at_rest)
    open_profile(planted).close()


@pytest.mark.threads
def test_a_profile_names_the_workers_model_and_leaves_out_the_code_that_measures(
    planted, framework
):
    profile = Profile()
    with open_profile(planted) as lines:
        while not profile.of("queries"):  # these stacks are taken inside the measuring code
            planted.get("/rows/1")
            profile.add(
                "one", msgspec.json.decode(lines.readline(), type=ProfileLine), ProfileLine(), 0
            )

    wsgi = "threads" if planted.on_threads else "gevent"
    assert profile.worker_model == {"flask": wsgi, "fastapi": "asyncio"}[framework]
    for sample in profile.of("queries"):
        assert sample.stack[-1].origin == "library"


@pytest.mark.either_framework
def test_a_passing_run_warns_of_a_blocked_loop_and_of_a_query_for_each_row(planted):
    def warnings(name, **changes):
        result = loaded(planted, replace(BY_NAME[name], rate=12, flags=(), **changes), "--p99=9s")
        assert (result["verdict"], result["diagnosis"]) == ("pass", None)
        routes = {route["name"]: route for route in result["routes"]}
        return routes, {warning["code"]: warning["message"] for warning in result["warnings"]}

    routes, said = warnings("a query for each row")
    assert "repeats one query 20 times a request in rows(), apps/" in said["repeated_query"]
    assert 21 <= routes["GET the fault"]["queries"] < 23
    assert routes["GET /"]["queries"] == 0 < routes["GET /"]["cpu_ms"]

    _, said = warnings("a query for each row", route="lone_rows")
    assert "repeats one query 20 times a request in lone_rows(), apps/" in said["repeated_query"]

    _, said = warnings("a blocking call")
    assert "in call_legacy_driver(), apps/planted.py:" in said["blocks_loop"]
    assert "repeated_query" not in said


@pytest.mark.alone
@pytest.mark.either_framework
def test_a_failure_comes_with_its_cause_route_and_function(planted):
    names = ("a transaction held across a call", "a blocking call", "an exception", "a thread lock")
    for name in (*names, "a client with two connections", "a task that blocks"):
        fault = BY_NAME[name]
        result = loaded(planted, fault)

        assert fault.is_named_by(result["diagnosis"]), name
        assert f"in {fault.function}(), apps/" in result["printed"].partition("\nWhy: ")[2]


@pytest.mark.threads
def test_a_profile_accounts_for_what_no_request_shows(planted):
    profile, status = Profile(), ProfileLine()

    def read_until(is_seen, *paths):
        nonlocal status
        for _ in range(400):
            with ThreadPoolExecutor(12) as pool:
                list(pool.map(planted.get, paths))
            line = msgspec.json.decode(lines.readline(), type=ProfileLine)
            profile.add("one", line, status, 0)
            status = status if line.worker else line
            if is_seen():
                return
        pytest.fail(f"{paths} left no trace")

    def details():
        return {sample.detail for sample in profile.samples}

    with open_profile(planted) as lines:
        read_until(lambda: "lock" in details(), *["/ledger/1"] * 8)
        read_until(lambda: "pool" in details(), *["/small_client/1"] * 12)
        read_until(lambda: status.cpu_use.get("children"), "/convert/1")
        read_until(lambda: status.cpu_use["nginx"], *["/"] * 50)
        read_until(lambda: profile.of("gc"), *["/remember/1"] * 4)
        pile = Pile("queue", "apps.planted_views.mail")
        read_until(lambda: any(pile in usage.piles for usage in profile.usage), *["/notify/1"] * 40)
        planted.family("gunicorn")[-1].kill()
        read_until(lambda: profile.deaths == {"SIGKILL": 1})
