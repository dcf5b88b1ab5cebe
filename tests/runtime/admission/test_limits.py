"""Limits count handlers, streams and bodies, whether or not a client still waits."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.refusals import assert_refused, in_flight
from tests.support.serving import burst, wait_for

ROUTE = (
    "location /work {\r\n set $route slow; # four\r\n limit_conn\tper_route 3 ;include app.conf; }"
)


def send(serve, head):
    client = socket.create_connection(("127.0.0.1", serve.port))
    client.sendall(f"{head}\r\nHost: shop\r\n\r\n".encode())
    return client


@pytest.mark.parametrize("reason", ["in_flight", "route"])
@pytest.mark.either_framework
def test_handlers_count_after_a_504_or_a_hang_up_and_stuck_workers_are_replaced(serve, reason):
    if reason == "route":
        (serve.folder / "nginx/custom/mine.conf").write_text(ROUTE)
    serve.start(MAX_IN_FLIGHT=3 if reason == "in_flight" else "", REQUEST_TIMEOUT=1)
    assert asyncio.run(burst(serve.port, ["/work?wait=999"] * 2)) == [504, 504]
    with send(serve, "GET /work?wait=999 HTTP/1.1"):
        in_flight(serve, 3)
    time.sleep(0.1)  # for nginx to see the hang-up

    for _ in range(4):
        assert_refused(serve, serve.post("/work", "1"), reason)
    assert serve.lines_of("posts") == []
    assert serve.get("/v1/items/1").status == (200 if reason == "route" else 503)

    wait_for(lambda: serve.get("/work").status == 200, every=0.3)
    assert serve.logged("is full, and")[0]["message"].startswith("replacing worker")
    stuck = serve.logged("are stuck here")[0]
    assert "GET /work" in stuck["message"] and "in work" in stuck["stack"]


def test_a_place_is_free_for_the_next_request_however_it_was_given_up(serve):
    serve.start(MAX_IN_FLIGHT=1, REQUEST_TIMEOUT=1)
    assert {serve.get("/work").status for _ in range(200)} == {200}
    assert serve.get("/crash").status == 500
    assert serve.get("/work?wait=1.5").status == 504
    wait_for(lambda: serve.get("/work").status == 200)
    assert serve.get("/work?wait=999").status == 504
    for worker in serve.family("gunicorn")[1:]:
        worker.kill()
    wait_for(lambda: serve.get("/work").status == 200)
    assert not serve.logged("replacing worker")


@pytest.mark.threads
def test_a_client_that_has_its_reply_finds_its_place_free(serve):
    serve.start(MAX_IN_FLIGHT=1)
    assert {serve.post("/then?wait=0.2", "").status for _ in range(6)} == {200}


@pytest.mark.threads
def test_large_bodies_are_not_refused_for_slow_handlers_while_there_is_memory(serve):
    serve.start(WEB_CONCURRENCY=1)
    paths = ["/then?wait=8", "/work?wait=5"] * 5
    with ThreadPoolExecutor(len(paths)) as pool:
        replies = pool.map(serve.post, paths, ["x" * 8_000_000] * len(paths))
    assert {reply.status for reply in replies} == {200}


@pytest.mark.threads
def test_streams_are_counted_and_leave_room_for_other_requests(serve, framework):
    serve.start(MAX_STREAMS=2)
    events = {"Accept": "text/event-stream"}
    with ExitStack() as held:
        for _ in range(2):
            head = "GET /stream?gap=0.1 HTTP/1.1\r\nAccept: text/event-stream"
            held.enter_context(send(serve, head))
        wait_for(lambda: serve.metric("http_streams_open") == 2)
        assert_refused(serve, serve.get("/stream?count=1", events), "streams")
        for listed in ("application/json, text/event-stream", "Text/Event-Stream;q=0.9,*/*"):
            assert_refused(serve, serve.get("/stream?count=1", {"Accept": listed}), "streams")
        assert serve.get("/work").status == 200
    wait_for(lambda: serve.metric("http_streams_open") == 0)
    if framework == "fastapi":
        url = f"ws://127.0.0.1:{serve.port}/ws"
        with connect(url), connect(url):
            assert serve.metric("http_websockets_open") == 2
            with pytest.raises(InvalidStatus, match="503"):
                connect(url)
            assert serve.get("/work").status == 200
        wait_for(lambda: serve.metric("http_websockets_open") == 0)


@pytest.mark.threads
def test_large_bodies_take_turns_and_are_refused_past_their_bounds(serve):
    serve.start(WEB_CONCURRENCY=1, MAX_BODY_MEMORY="1m", MAX_UPLOADS=3, MAX_QUEUE_TIME="1s")
    body = "x" * 600_000
    with ThreadPoolExecutor() as pool:
        replies = pool.map(serve.post, ["/upload"] * 3, [body, body, body * 3])
        assert [reply.json()["size"] for reply in replies] == [600_000, 600_000, 1_800_000]
        held = "x" * 700_000  # the metric may still show one of the sizes above
        pool.submit(serve.post, "/work?wait=3", held)
        wait_for(lambda: serve.metric("http_request_bodies_bytes") == len(held))
        assert_refused(serve, serve.post("/upload", iter([body.encode()])), "bodies")
        assert serve.post("/upload", "small").status == 200
    with ExitStack() as slow:
        for framing in ("Content-Length: 100000",) * 2 + ("Transfer-Encoding: chunked",):
            slow.enter_context(send(serve, f"POST /upload HTTP/1.1\r\n{framing}"))
        time.sleep(0.2)
        assert_refused(serve, serve.post("/upload", "x" * 100_000), "uploads")
        assert_refused(serve, serve.post("/upload", iter([b"x"])), "uploads")
        assert serve.post("/upload", "x" * 99_999).status == 200
    wait_for(lambda: serve.metric("http_request_bodies_bytes") == 0)


def test_neither_a_client_nor_the_app_can_speak_for_the_limits(serve):
    serve.start()
    reply = serve.get("/echo/x", {"X-Request-Limit": "0 all"})
    assert "x-request-limit" not in dict(reply.json()["headers"])
    own = serve.get("/status/529")
    assert (own.status, own.headers["X-Request-Refused"]) == (529, None)
