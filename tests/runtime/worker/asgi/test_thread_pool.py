"""FastAPI's thread pool, and the executors."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.refusals import assert_refused, in_flight
from tests.support.serving import burst, wait_for


@pytest.fixture(scope="module")
def framework():
    return "fastapi"


def test_a_flooded_route_is_refused_unrun_and_another_gets_its_threads(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=8, MAX_QUEUE_TIME="1s")
    with ThreadPoolExecutor() as pool:
        flood = pool.submit(asyncio.run, burst(serve.port, ["/threaded?wait=0.2"] * 480, over=4))
        quick = asyncio.run(burst(serve.port, ["/log?text=a"] * 40, over=4))
    statuses = Counter(flood.result())

    assert set(quick) == {200} and set(statuses) == {200, 503}
    assert len(serve.lines_of("threaded")) == statuses[200]
    wait_for(lambda: serve.metric("proxy_errors_total", status="503") == statuses[503])
    assert serve.metric("http_request_duration_seconds_count", status="503") == 0
    assert serve.logged("shedding started")[0]["route"] == "GET /threaded"
    assert not serve.logged("Traceback")


def test_only_a_handler_that_has_not_begun_is_said_not_to_have_run(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=1)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(serve.get, "/threaded?wait=7")
        wait_for(lambda: serve.lines_of("threaded"))
        assert_refused(serve, serve.post("/threaded?wait=0", "a body"), "threads")
        begun = serve.post("/partly-threaded", "")

    assert (begun.status, begun.headers["Retry-After"]) == (503, "1")
    assert "X-Request-Refused" not in begun.headers
    assert (held.result().status, serve.lines_of("threaded")) == (200, ["7.0"])
    assert serve.metric("http_requests_refused_total", reason="threads") == 2


def test_a_flood_of_jobs_for_an_executor_is_shed(serve):
    with (serve.folder / "fastapi_app.py").open("a") as app:  # it runs each handler in a new task
        app.write("app.middleware('http')(lambda request, call_next: call_next(request))\n")
    serve.start(WEB_CONCURRENCY=1)  # at a lower limit, a busy machine makes the loop refuse too
    refused = 0
    for how in ("to_thread", "own", "wait_for", "group", "gather"):
        statuses = Counter(asyncio.run(burst(serve.port, [f"/executor/{how}?wait=3"] * 80)))
        assert set(statuses) == {200, 503}
        assert how == "gather" or serve.lines_of("jobs").count(how) == statuses[200]
        refused += statuses[503]
    assert len(serve.lines_of("jobs")) < 5 * 80 - refused + 64
    wait_for(lambda: serve.metric("http_requests_refused_total", reason="threads") == refused)
    assert serve.logged("shedding started")[0]["route"] == "GET /executor/{how}"
    assert not serve.logged("Traceback")


def test_a_job_is_not_refused_if_no_client_would_hear_of_it(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=2, MAX_QUEUE_TIME="1s")
    assert set(asyncio.run(burst(serve.port, ["/executor/forgotten?wait=0.6"] * 16))) == {200}
    wait_for(lambda: len(serve.lines_of("jobs")) == 3 * 16)
    assert serve.get("/executor/temporary?wait=0.6").status == 200
    assert not serve.logged("Traceback")


def test_streams_from_sync_generators_leave_threads_for_new_requests(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=4)
    paths = ["/sync-stream?gap=0.1&count=6"] * 60
    assert set(asyncio.run(burst(serve.port, paths, over=2))) == {200}


def test_with_no_queue_limit_every_request_waits_for_its_thread(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=1, MAX_QUEUE_TIME=0)
    assert set(asyncio.run(burst(serve.port, ["/threaded?wait=0.3"] * 9))) == {200}


def test_a_worker_whose_threads_hang_is_replaced(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=2, REQUEST_TIMEOUT=1, GRACEFUL_TIMEOUT=1)
    assert asyncio.run(burst(serve.port, ["/threaded?wait=999"] * 2)) == [504, 504]
    wait_for(lambda: serve.get("/threaded?wait=0").status == 200)

    (stuck,) = serve.logged("are stuck here")
    assert "2 handlers of GET /threaded" in stuck["message"] and "in threaded" in stuck["stack"]
    in_flight(serve, 0)
