import gzip
import http.client
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.serving import Reply, request, wait_for


def open_reply(serve, path, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", serve.port, timeout=20)
    connection.request("GET", path, headers=headers or {})
    return connection, connection.getresponse()


def test_an_event_arrives_as_it_is_written_and_a_client_that_leaves_ends_the_stream(running):
    # The stream is endless, and at this pace would fill no buffer before the timeout.
    connection, reply = open_reply(running, "/stream?gap=0.5", {"Accept-Encoding": "gzip"})
    assert [reply.readline() for _ in range(3)] == [b"data: 0\n", b"\n", b"data: 1\n"]
    reply.close()
    connection.close()
    wait_for(lambda: running.metric("http_requests_in_flight") == 0)
    assert not running.logged('"level":"error"')


def test_head_on_an_endless_stream_holds_up_no_other_request(running):
    for _ in range(4):
        assert request(running.port, "HEAD", "/stream?gap=0.1").status == 200
        assert running.post("/work", b"1").status == 200
    wait_for(lambda: running.metric("http_requests_in_flight") == 0)


def test_a_stream_that_fails_is_seen_to_be_cut_off(running):
    with pytest.raises(http.client.IncompleteRead):
        running.get("/broken-stream")


def test_text_is_compressed_only_for_clients_that_ask(running):
    packed = running.get("/download?mb=1", {"Accept-Encoding": "gzip"})
    assert len(packed.body) < 2**16
    assert gzip.decompress(packed.body) == running.get("/download?mb=1").body == b"x" * 2**20
    assert packed.headers["Vary"] == "Accept-Encoding"


def test_large_uploads_and_downloads_use_constant_memory(serve):
    serve.start(MAX_BODY_SIZE="1g", WEB_CONCURRENCY=1).post("/upload", b"warm")
    before = peak = serve.memory_mb()
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(serve.post, "/upload", (b"x" * 2**20 for _ in range(200)))
        while not upload.done():
            peak = max(peak, serve.memory_mb())
            time.sleep(0.05)
    assert upload.result().json() == {"size": 200 * 2**20}
    _, download = open_reply(serve, "/download?mb=200")
    time.sleep(1)  # a slow client: the rest must wait in the app, not in a buffer
    assert max(peak, serve.memory_mb()) - before < 40
    assert serve.metric("http_requests_in_flight") == 1
    assert sum(map(len, iter(lambda: download.read(2**20), b""))) == 200 * 2**20


@pytest.mark.threads
def test_a_slow_client_of_a_middling_download_holds_no_handler(running):
    _, download = open_reply(running, "/download?mb=15")
    assert download.read(1) == b"x"
    wait_for(lambda: running.metric("http_requests_in_flight") == 0, 15)
    assert len(download.read()) == 15 * 2**20 - 1


@pytest.mark.threads
def test_a_file_is_not_copied_for_a_slow_client(serve):
    with (serve.folder / "common.py").open("a") as file:  # which /file sends
        file.write("#" * 15 * 2**20)
    _, download = open_reply(serve.start(), "/file")
    time.sleep(1)
    assert serve.metric("http_requests_in_flight") == 1
    assert download.read() == (serve.folder / "common.py").read_bytes()


@pytest.mark.either_framework
def test_no_gap_between_posts_meets_a_closing_connection(serve):
    """nginx closes an idle upstream connection after 1 s; stock workers do after 2 s or 5 s."""
    serve.start(CLIENT_IDLE_TIMEOUT="6s", CLIENT_MAX_AGE=0)
    connection = http.client.HTTPConnection("127.0.0.1", serve.port)
    for gap in (0, 0.99, 0.997, 0.999, 1, 1.001, 1.003, 1.999, 2.001, 5):
        time.sleep(gap)
        connection.request("POST", "/work", b"1")
        assert Reply.read(connection.getresponse()).status == 200
    connection.sock.settimeout(20)
    assert connection.sock.recv(1) == b""  # CLIENT_IDLE_TIMEOUT is obeyed
    assert {line["level"] for line in serve.logs()} == {"info"}


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_websocket_outlasts_the_request_timeout_and_is_told_of_a_reload(serve):
    serve.start(REQUEST_TIMEOUT="2s", GRACEFUL_TIMEOUT="3s")
    with connect(f"ws://127.0.0.1:{serve.port}/ws", ping_interval=None) as socket:
        time.sleep(3)
        socket.send("hello")
        assert socket.recv(10) == "ws 127.0.0.1 hello"
        assert serve.get("/work", {"Connection": "upgrade", "Upgrade": "h2c"}).status == 200
        serve.reload()
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv(20)
    assert closed.value.rcvd.code == 1012  # "service restart"
    assert {line["level"] for line in serve.logs()} == {"info"}
