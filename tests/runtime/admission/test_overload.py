import asyncio
import re
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.projects import ROOT
from tests.support.refusals import assert_refused, in_flight
from tests.support.serving import burst, wait_for
from tests.support.traffic import Traffic, posts_run


def test_beyond_max_in_flight_requests_are_refused_but_probes_are_not(serve):
    serve.start(MAX_IN_FLIGHT=3)
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(serve.get, "/work?wait=2") for _ in range(3)]
        in_flight(serve, 3)
        assert_refused(serve, serve.post("/work", "1"), "in_flight")
        assert serve.get("/healthz").status == serve.get("/readyz").status == 200
    assert [reply.result().status for reply in held] == [200] * 3
    assert posts_run(serve) == []
    assert serve.get("/work").status == 200
    assert serve.metric("proxy_errors_total", status="503") == 1
    assert wait_for(lambda: serve.logged('"status":503'))[0]["method"] == "POST"


@pytest.mark.parametrize(("limit", "runs"), [("1s", False), ("0", True)])
@pytest.mark.threads
def test_a_request_that_queued_too_long_is_refused_and_not_run(serve, limit, runs):
    serve.start(MAX_QUEUE_TIME=limit, WEB_CONCURRENCY=1, APP_THREADS=1)
    with ThreadPoolExecutor() as pool:
        pool.submit(serve.get, "/work?block=3.5")
        in_flight(serve, 1)
        probe = pool.submit(serve.get, "/healthz")
        reply = serve.post("/work", "1")
    assert probe.result().status == 200
    assert bool(posts_run(serve)) == runs
    if not runs:
        assert_refused(serve, reply, "threads" if serve.on_threads else "queue")
        wait_for(lambda: serve.metric("proxy_errors_total", status="503") == 1)
    in_flight(serve, 0)


def test_those_whom_one_long_computation_held_up_are_served(serve):
    serve.start(WEB_CONCURRENCY=1)
    with ThreadPoolExecutor() as pool:
        pool.submit(serve.get, "/work?block=4")
        in_flight(serve, 1)
        assert set(asyncio.run(burst(serve.port, ["/echo/x"] * 50, over=1))) == {200}


def test_the_log_names_the_route_that_blocked_the_loop_not_those_that_it_held_up(serve):
    serve.start(WEB_CONCURRENCY=1, MAX_QUEUE_TIME="1s")
    with ThreadPoolExecutor() as pool:
        pool.submit(serve.get, "/work?block=3")
        in_flight(serve, 1)
        assert 503 in asyncio.run(burst(serve.port, ["/echo/x"] * 400, over=5))
    assert wait_for(lambda: serve.logged("shedding started"))[0]["route"] == "GET /work"


@pytest.mark.threads
def test_a_get_whose_client_left_while_it_queued_is_not_run_but_a_post_is(serve):
    serve.start(MAX_QUEUE_TIME=0, WEB_CONCURRENCY=1, APP_THREADS=1)
    with ThreadPoolExecutor() as pool:
        pool.submit(serve.get, "/work?block=3")
        in_flight(serve, 1)
        for line in ("GET /v1/items/1", "POST /unread"):
            with socket.create_connection(("127.0.0.1", serve.port)) as client:
                client.sendall(f"{line} HTTP/1.0\r\n\r\n".encode())
                time.sleep(0.3)  # for nginx to pass it on
        assert serve.get("/v1/items/2").status == 200
    wait_for(lambda: serve.metric("http_request_duration_seconds_count", route="/unread") == 1)
    in_flight(serve, 0)
    assert serve.metric("sales_total") == 1


@pytest.mark.either_framework
def test_the_documented_include_gives_one_route_its_own_limit_on_sighup(serve):
    example = re.search("```nginx\n(.*?)```", (ROOT / "nginx/custom/README.md").read_text(), re.S)
    serve.start()
    (serve.folder / "nginx/custom/mine.conf").write_text(example[1].replace("/reports/", "/work"))
    with Traffic(serve.port, "/echo/x") as traffic, ThreadPoolExecutor() as pool:
        serve.reload()
        held = [pool.submit(serve.get, "/work?wait=3") for _ in range(5)]
        replies = sorted((reply.result() for reply in held), key=lambda reply: reply.status)
        assert [reply.status for reply in replies] == [200] * 4 + [503]
        assert_refused(serve, replies[-1], "route")
    assert traffic.failures == []


@pytest.mark.alone
@pytest.mark.either_framework
def test_the_defaults_refuse_nothing_at_2000_waiting_requests(serve):
    serve.start(WEB_CONCURRENCY="", APP_CPUS=1)
    with Traffic(serve.port, gap=0) as busy:  # kept-alive connections must not starve the new ones
        replies = asyncio.run(burst(serve.port, ["/work?wait=6"] * 2000, over=4))
    assert Counter(replies) == {200: 2000}
    assert busy.failures == []


@pytest.mark.alone
@pytest.mark.either_framework
def test_10000_connections_are_all_answered_and_the_next_request_is_served(serve):
    serve.start(WEB_CONCURRENCY="", APP_CPUS=1, ACCESS_LOG="off").get("/work")
    processes = serve.tree()
    statuses = asyncio.run(burst(serve.port, ["/work?wait=0.1"] * 10_000, together=True))
    assert 200 in statuses and set(statuses) <= {200, 503}
    assert serve.get("/work").status == 200
    assert serve.tree() == processes
    assert {line["level"] for line in serve.logs() if "refused" not in line} == {"info"}


@pytest.mark.threads
def test_a_probe_overtakes_the_queue(serve):
    serve.start(WEB_CONCURRENCY=1, MAX_QUEUE_TIME=0)
    next(serve.temp.glob("*/blue/heartbeat")).unlink()  # so that nginx asks the worker
    wait_for(lambda: not list(serve.temp.glob("*/alive")))
    with ThreadPoolExecutor() as pool:
        queue = pool.submit(asyncio.run, burst(serve.port, ["/work?block=0.01"] * 400))
        wait_for(lambda: serve.metric("http_requests_in_flight") > 150)
        assert serve.get("/healthz").status == 200
        assert serve.metric("http_requests_in_flight") > 50
    assert set(queue.result()) == {200}


def test_probes_pass_while_a_loop_is_busy_but_not_once_it_has_hung(serve):
    def passes(path):
        with socket.create_connection(("127.0.0.1", serve.port), 3) as client, suppress(OSError):
            client.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return b" 200 " in client.recv(99)

    serve.start(WEB_CONCURRENCY=1)
    wait_for(lambda: list(serve.temp.glob("*/alive")))
    with ThreadPoolExecutor() as pool:
        pool.submit(serve.get, "/work?block=14")
        in_flight(serve, 1)
        assert passes("/healthz") and passes("/readyz")
        wait_for(lambda: not passes("/healthz"), timeout=12)
        assert not passes("/readyz")
    assert passes("/healthz")


@pytest.mark.either_framework
def test_busy_connections_take_turns_and_workers_share_the_load(serve):
    serve.start(ACCESS_LOG="off")
    with Traffic(serve.port, "/work?block=0.002", clients=12, gap=0) as traffic:
        traffic.let_run(1500)
    # Counted in other replies, not in seconds, so that a slow machine changes nothing.
    ends = [exchange.ended for exchange in traffic.exchanges]
    overtaken = sorted(sum(e.sent < end < e.ended for end in ends) for e in traffic.exchanges)
    assert overtaken[int(len(overtaken) * 0.99)] < 100
    shares = Counter(exchange.body["pid"] for exchange in traffic.exchanges)
    assert min(shares.values()) > len(traffic.exchanges) / 4 and len(shares) == 2


@pytest.mark.threads
@pytest.mark.either_framework
def test_a_flood_is_shed_with_one_line_at_its_start_and_one_at_its_end(serve):
    serve.start(MAX_QUEUE_TIME="1s", ACCESS_LOG="off")
    statuses = Counter(asyncio.run(burst(serve.port, ["/work?block=0.02"] * 900, over=3)))
    (ended,) = wait_for(lambda: serve.logged("shedding ended"))
    (started,) = serve.logged("shedding started")

    assert set(statuses) == {200, 503}
    assert (started["level"], started["route"]) == ("warning", "GET /work")
    assert started["queued"] > 0 and "waited too long for a worker" in started["message"]
    assert ended["refused"] == {"queue": statuses[503]}
    assert serve.metric("http_requests_refused_total", reason="queue") == statuses[503]
    assert set(asyncio.run(burst(serve.port, ["/work?block=0.02"] * 10))) == {200}
