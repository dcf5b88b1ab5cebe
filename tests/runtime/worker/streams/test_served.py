"""Event streams and WebSockets through a real nginx, on each kind of worker."""

import http.client
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.request import urlopen

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.projects import libraries
from tests.support.serving import Serve, request, wait_for
from tests.support.stubs import Stub

pytestmark = pytest.mark.threads

DURATION = "http_request_duration_seconds"
ASKS = {"Accept": "application/json, text/event-stream"}
STARTS_AN_ENDLESS_TASK = {"flask": "/socket.io/?EIO=4&transport=polling", "fastapi": "/library"}
TWO_EVENTS = b"data: 0\n\ndata: 1\n\n"


def start(serve, framework, shared_folder, **settings):
    (serve.folder / "nginx/custom/own.conf").write_text(
        "location = /own-location { include stream.conf; }"
    )
    settings["PYTHONPATH"] = libraries(shared_folder)
    return serve.start(APP_MODULE=f"{framework}_streams:app", WEB_CONCURRENCY=1, **settings)


@pytest.fixture(scope="module")
def short(project, framework, shared_folder, tmp_path_factory):
    serve = Serve(project, framework, tmp_path_factory.mktemp("short"))
    yield start(serve, framework, shared_folder, REQUEST_TIMEOUT=3, STREAM_TIMEOUT=8)
    serve.close()


def outcome(serve, line, headers=None):
    """The body of a success, or else the status, or "cut". The request's line is also its id."""
    method, path = line.split()
    try:
        reply = request(
            serve.port, method, path, None, {"X-Request-ID": name(line)} | (headers or {})
        )
    except http.client.IncompleteRead:
        return "cut"
    return reply.body if reply.status == 200 else reply.status


def name(line):
    return "".join(each if each.isalnum() else "-" for each in line)


def access_line(serve, line):
    lines = wait_for(lambda: serve.logged(f'"request_id":"{name(line)}","method"'))
    assert lines[-1]["client"] == "127.0.0.1"
    return lines[-1]["status"], lines[-1].get("cut", False)


def outcomes(serve, cases):
    with ThreadPoolExecutor(len(cases)) as pool:
        return list(pool.map(lambda case: outcome(serve, *case), cases))


def test_a_stream_may_think_for_longer_than_a_plain_request(short):
    streams = [
        ("GET /sync?think=4.5&count=2", {}),
        ("POST /async?think=4.5&count=2", {"Accept": "application/json"}),
        ("POST /sync?think=4.5&count=2&type=application/x-ndjson", {"Accept": "*/*"}),
        ("GET /async?gap=4.5&count=2", ASKS),  # longer in all than STREAM_TIMEOUT
        ("POST /async?before=4.5&count=2", ASKS),
        ("POST /sync?before=4.5&count=2", {"Accept": "application/x-ndjson"}),
        ("POST /own-location?before=4.5&count=2", {}),
    ]
    plain = [
        ("GET /async?before=4.5&count=2&type=text/plain", {"X-Request-Stream": "1"}),
        ("GET /async?gap=4.5&count=2&type=text/plain", {}),
    ]
    assert outcomes(short, streams + plain) == [TWO_EVENTS] * len(streams) + [504, "cut"]
    assert {access_line(short, line) for line, _ in streams} == {(200, False)}
    assert [access_line(short, line) for line, _ in plain] == [(504, False), (504, True)]


def test_a_stream_that_is_cut_is_logged_and_counted_as_cut(short):
    def counts():
        errors = [short.metric("proxy_errors_total", status=each) for each in ("502", "504")]
        return [short.metric(f"{DURATION}_count"), *errors]

    wait_for(lambda: short.metric("http_requests_in_flight") == 0)
    replied, failed, timed_out = counts()
    cases = [
        ("GET /sync?think=11", {}),
        ("GET /async?gap=11", ASKS),
        ("GET /async?count=1&fail", {}),
    ]
    assert outcomes(short, cases) == ["cut"] * 3
    assert [access_line(short, line) for line, _ in cases] == [(504, True)] * 2 + [(502, True)]
    wait_for(lambda: short.metric("http_requests_in_flight") == 0)
    assert counts() == [replied, failed + 1, timed_out + 2]
    causes = {line["request_id"] for line in short.logged("sent nothing for STREAM_TIMEOUT")}
    assert causes == {name(line) for line, _ in cases[:2]}


def test_the_headers_do_not_wait_for_a_late_first_event(short):
    with urlopen(f"http://127.0.0.1:{short.port}/async?think=5&count=1", timeout=30) as reply:
        counted = short.metric(f"{DURATION}_count")
        assert reply.read() == b"data: 0\n\n"
    wait_for(lambda: short.metric(f"{DURATION}_count") == counted + 1, 15)


def test_latency_ends_at_the_first_event(short):
    began = time.monotonic()
    assert outcome(short, "GET /answer?comment&think=1&gap=1&count=2").endswith(TWO_EVENTS)
    whole = time.monotonic() - began
    wait_for(lambda: short.metric(f"{DURATION}_count", route="/answer"))
    assert 1 <= short.metric(f"{DURATION}_sum", route="/answer") <= whole - 1.9


def test_a_streams_calls_are_not_under_the_request_timeout(short, framework):
    def answer_late(call):
        time.sleep(0 if call.path == "/at-once" else 4)
        call.reply(body=b"late")

    with Stub(answer_late) as model:
        cases = [
            (f"GET /relay?url={model.url}", {}),
            (f"GET /relay?before=1&url={model.url}", ASKS),
        ]
        if framework == "fastapi":
            paths = ("/declared", "/wrapped/declared", "/wrapped/relay", "/wrapped/relay-sync")
            cases += [(f"GET {path}?url={model.url}", {}) for path in paths]
        for line, _ in cases:  # first calls import and set up much, which blocks the loop
            outcome(short, f"{line}/at-once", ASKS)
        bodies = outcomes(short, cases)
    assert all("late" in str(body) for body in bodies), bodies


@pytest.mark.parametrize("framework", ["threads"], indirect=True)
def test_websockets_do_not_use_up_the_threads(serve, framework, shared_folder):
    start(serve, framework, shared_folder, APP_THREADS=2, MAX_QUEUE_TIME="8s")
    with ExitStack() as held:
        for _ in range(4):
            held.enter_context(connect(f"ws://127.0.0.1:{serve.port}/ws"))
        assert outcome(serve, "GET /sync?count=2") == TWO_EVENTS


def test_a_websocket_may_be_quiet_and_closes_without_an_error(short, framework):
    logged, url = len(short.logs()), f"ws://127.0.0.1:{short.port}"
    with connect(f"{url}/ws", ping_interval=None) as socket:
        wait_for(lambda: short.metric("http_websockets_open") == 1)
        time.sleep(4)
        socket.send("hello")
        assert socket.recv(10) == "hello"
    closed_by_the_app = [("/ws", ["bye"])]
    if framework == "flask":
        path = "/socket.io/?EIO=4&transport=websocket"
        with connect(url + path) as socket:
            assert "sid" in socket.recv(10)
        closed_by_the_app.append((path, ["40", '42["leave"]', "1"]))
    for path, messages in closed_by_the_app:
        with connect(url + path) as socket, pytest.raises(ConnectionClosed):
            for message in messages:
                socket.send(message)
            while True:
                socket.recv(10)
    handshakes = 2 * len(closed_by_the_app)
    wait_for(lambda: short.metric(f"{DURATION}_count", status="101") == handshakes)
    wait_for(lambda: len(short.logged('"status":101')) == handshakes)
    assert [line for line in short.logs()[logged:] if line["level"] != "info"] == []


def test_a_stream_whose_worker_dies_is_logged_as_cut(short):
    wait_for(lambda: short.metric("http_requests_in_flight") == 0)
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(outcome, short, "GET /async?gap=0.1")
        wait_for(lambda: short.metric("http_streams_open") == 1)
        short.family("gunicorn")[1].kill()
        assert stream.result() == "cut"
    assert access_line(short, "GET /async?gap=0.1") == (502, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["stop", "reload"])
def test_a_drain_ends_subscriptions_and_finishes_answers(serve, framework, shared_folder, number):
    """A subscription gets a third of GRACEFUL_TIMEOUT, which is 7 s here."""
    start(serve, framework, shared_folder, GRACEFUL_TIMEOUT=21)
    worker = serve.family("gunicorn")[1]
    endless = ["GET /async?gap=0.1&after", "GET /sync?gap=600", "GET /async?think=600"]
    finite = ["GET /async?think=3&count=2", "POST /sync?think=11&count=2"]
    with ThreadPoolExecutor(10) as pool, ExitStack() as stack:
        sockets = [stack.enter_context(connect(f"ws://127.0.0.1:{serve.port}/ws")) for _ in "ab"]
        sockets[0].send("sleep")
        assert serve.get(STARTS_AN_ENDLESS_TASK[framework]).status == 200
        replies = [pool.submit(outcome, serve, line) for line in endless + finite]
        wait_for(lambda: serve.metric("http_streams_open") >= len(endless) + 1)
        serve.process.send_signal(number)
        assert [each.result() for each in replies] == ["cut"] * 3 + [TWO_EVENTS] * 2
        for socket in sockets:
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv(10)
            assert closed.value.rcvd.code == 1012
    wait_for(lambda: not worker.is_running())
    assert [access_line(serve, line) for line in endless] == [(444, True)] * 3
    assert serve.lines_of("after") == ["done"]
    # Whatever had held the worker to the end would be named in a warning.
    assert [line for line in serve.logs() if line["level"] != "info"] == []
    if number == signal.SIGHUP:
        assert (
            serve.metric("proxy_errors_total")
            == serve.metric("proxy_errors_total", status="444")
            == 3
        )
        assert serve.metric(f"{DURATION}_count", status="200") == len(finite) + 1


@pytest.mark.either_framework
def test_a_reply_that_outlasts_a_stop_is_logged_as_cut(serve, framework, shared_folder):
    start(serve, framework, shared_folder, GRACEFUL_TIMEOUT=2)
    lines = ["POST /async?gap=0.1", "GET /async?gap=0.1&type=text/plain"]
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(outcome, serve, line) for line in lines]
        wait_for(lambda: serve.metric("http_streams_open") == 2)
        assert serve.stop() == 0
    assert [each.result() for each in replies] == ["cut"] * 2
    assert [access_line(serve, line) for line in lines] == [(502, True)] * 2


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_worn_worker_does_not_wait_for_its_subscriptions(serve, framework, shared_folder):
    start(serve, framework, shared_folder, GRACEFUL_TIMEOUT=9, GUNICORN_CMD_ARGS="--max-requests 2")
    worker = serve.family("gunicorn")[1]
    assert serve.get(STARTS_AN_ENDLESS_TASK[framework]).status == 200
    assert outcome(serve, "GET /async?gap=0.1") == "cut"
    wait_for(lambda: not worker.is_running())
    assert access_line(serve, "GET /async?gap=0.1") == (444, True)
    assert serve.logged("GRACEFUL_TIMEOUT is over") == []
