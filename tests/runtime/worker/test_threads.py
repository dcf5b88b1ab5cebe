"""What only WORKER_MODEL=threads has. Tests that are marked `threads` hold it to the rest."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from flask import Flask

from headroom_runtime.worker.wsgi.threads.route_guesser import RouteGuesser
from tests.support.refusals import assert_refused, in_flight
from tests.support.serving import burst, request, wait_for
from tests.support.traffic import Traffic

pytestmark = [
    pytest.mark.threads,
    pytest.mark.parametrize("framework", ["threads"], indirect=True),
]


def test_probes_answer_and_bodies_are_refused_while_every_thread_is_busy(serve):
    serve.release(1, "import sys\nassert 'gevent' not in sys.modules")
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=2, MAX_QUEUE_TIME="1s")
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(serve.get, "/work?wait=6") for _ in range(2)]
        in_flight(serve, 2)
        assert serve.get("/healthz").status == serve.get("/readyz?full").status == 200
        for size in (1, 60_000, 2_000_000):
            assert_refused(serve, serve.post("/work", "x" * size), "threads")
        assert not any(each.done() for each in held)
    assert serve.lines_of("posts") == []
    assert serve.post("/upload", "x" * 2_000_000).json() == {"size": 2_000_000}
    in_flight(serve, 0)


@pytest.mark.parametrize("quiet_request", ["GET /echo/x", "POST /work"])
def test_a_route_that_floods_the_threads_leaves_some_for_the_others(serve, quiet_request):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=4, MAX_QUEUE_TIME="1s")
    ask = partial(request, serve.port, *quiet_request.split())
    quiet = {ask().status}
    with ThreadPoolExecutor() as pool:
        flood = pool.submit(asyncio.run, burst(serve.port, ["/work?wait=2.5"] * 40, over=1))
        while not flood.done():
            quiet.add(ask().status)
    statuses = Counter(flood.result())
    assert statuses[200] <= 4 and statuses[503] >= 36
    assert quiet == {200}


def test_streams_do_not_use_up_the_threads(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=4)
    assert serve.get("/work").status == 200
    worker = serve.family("gunicorn")[-1]
    threads = worker.num_threads()
    assert set(asyncio.run(burst(serve.port, ["/stream?gap=1&count=5"] * 20))) == {200}
    wait_for(lambda: worker.num_threads() == threads)
    in_flight(serve, 0)


def test_threads_that_never_end_get_their_worker_replaced(serve):
    serve.start(WEB_CONCURRENCY=1, APP_THREADS=2, REQUEST_TIMEOUT=1)
    assert asyncio.run(burst(serve.port, ["/work?wait=999"] * 2)) == [504, 504]
    wait_for(lambda: serve.get("/work").status == 200, every=0.3)
    assert serve.logged("its thread pool is full")
    assert "in work" in serve.logged("are stuck here")[0]["stack"]


def test_reloads_and_a_drain_lose_no_request(serve):
    serve.start(ACCESS_LOG="off")
    with Traffic(serve.port, "/work?wait=0.02") as traffic:
        for version in (2, 3):
            serve.release(version)
            serve.reload()
            traffic.let_run(100)
    assert traffic.failures == []
    assert {exchange.body["version"] for exchange in traffic.exchanges} == {1, 2, 3}
    with ThreadPoolExecutor() as pool:
        held = pool.submit(serve.post, "/work?wait=1", "1")
        in_flight(serve, 1)
        assert serve.stop() == 0
    assert held.result().status == 200
    assert {line["level"] for line in serve.logs()} == {"info"}


def test_paths_of_one_route_share_a_lane(framework):
    lanes = RouteGuesser()
    for route in ("/posts/<slug>", "/posts/new", "/files/<path:name>"):
        lanes.learn(route)
    assert lanes.guess("/posts/hello") == lanes.guess("/posts/7") != lanes.guess("/posts/new")
    assert lanes.guess("/files/a/b") == lanes.guess("/files/c")
    assert len({lanes.guess(f"/scan/x{number}") for number in range(999)}) <= 16


def test_a_catch_all_gets_only_what_no_other_route_matches(framework):
    routes = ["/<path:page>", "/<name>/<slug>", "/books/<slug>", "/books/<int:n>", "/api/2/books"]
    paths = ["/a/b/c", "/reports/x", "/books/dune", "/books/12345", "/api/2/books"]
    app = Flask(__name__)
    for route in routes:
        app.add_url_rule(route, route)
    lanes = RouteGuesser()
    lanes.learn_flasks_routes()
    assert list(map(lanes.guess, paths)) == routes
