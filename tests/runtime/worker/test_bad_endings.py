"""However a request ends, it is counted once, and the log has neither its query nor its headers."""

import http.client
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import urlopen

import pytest

from tests.support.serving import Serve, send_raw, wait_for

pytestmark = pytest.mark.threads

COUNT = "http_request_duration_seconds_count"
SECRET = "SECRET"
QUERY = f'token={SECRET}",{SECRET}'
HEADERS = f"Host: {SECRET}.test\r\nReferer: http://a/?{SECRET}, {SECRET}\r\nCookie: {SECRET}\r\n"
UPGRADE = (
    "Upgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)
CUSTOM = """
location /files/ { root /nowhere; }
location = /closed { return 503 "Back soon"; }
location = /status/201 { error_page 502 /sorry; include app.conf; }
location = /sorry { return 200 "Sorry"; }
"""


@pytest.fixture(scope="module")
def strict(project, framework, tmp_path_factory):
    serve = Serve(project, framework, tmp_path_factory.mktemp("strict"))
    (serve.folder / "nginx/custom/own.conf").write_text(CUSTOM)
    yield serve.start(
        REQUEST_TIMEOUT="3s", STREAM_TIMEOUT="3s", WEB_CONCURRENCY=1, LOG_LEVEL="debug"
    )
    serve.close()


def head(target, more="", method="GET"):
    target += "&" if "?" in target else "?"
    return f"{method} {target}{QUERY} HTTP/1.1\r\n{HEADERS}{more}\r\n".encode()


def outcome(serve, request):
    try:
        return send_raw(serve.port, request).status
    except http.client.IncompleteRead:
        return "cut off"


def counts(serve):
    found = Counter()
    for source, name in (("app", COUNT), ("nginx", "proxy_errors_total")):
        for sample in serve.samples(name):
            found[f"{source} {sample.labels['status']}"] += sample.value
    return found


def assert_counted(serve, before, expected):
    """And that nothing more is counted by the time that every handler has ended."""
    wait_for(lambda: serve.metric("http_requests_in_flight") == 0)
    assert outcome(serve, b"TRACE / HTTP/1.0\r\n\r\n") == 405  # it follows all that nginx logged
    expected = Counter([*expected, "nginx 405"])
    with suppress(AssertionError):
        wait_for(lambda: counts(serve) - before >= expected, 15)
    assert counts(serve) - before == expected
    assert serve.logged(SECRET) == []
    assert SECRET not in str(serve.samples(COUNT))


def begin_work(serve, seconds):
    connection = socket.create_connection(("127.0.0.1", serve.port), 30)
    begun = len(serve.lines_of("posts"))
    connection.sendall(head(f"/work?wait={seconds}", "Content-Length: 0\r\n", "POST"))
    wait_for(lambda: len(serve.lines_of("posts")) > begun)
    return connection


def begin_stream(serve):
    connection = socket.create_connection(("127.0.0.1", serve.port), 30)
    connection.sendall(head("/stream?gap=0.1"))
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


def test_replies_that_fail(strict, framework):
    cases = {
        head("/work", f"X-Script-Name: /{SECRET}\r\n"): (200, "app 200"),
        head("/status/503"): (503, "app 503"),
        head("/status/200?pad=40000"): (502, "nginx 502"),
        head("/status/201?pad=40000"): (502, "nginx 502"),
        head("/closed"): (503, "nginx 503"),
        head("/crash"): (500, "app 500"),
        head("/broken-stream"): ("cut off", "nginx 502"),
        head("/too-short"): ("cut off", "nginx 502"),
        head("/work", "Content-Length: 9999999999\r\n", "POST"): (413, "nginx 413"),
        head(f"/files/a%0Ab{'c' * 1500}/d"): (404, "nginx 404"),
    }
    if framework == "flask":
        cases[head("/stillborn-stream")] = 500, "nginx 500"
    else:
        cases[head("/ws", UPGRADE)] = 101, "app 101"
        cases[head("/ws-crash", UPGRADE)] = 500, "app 500"
    before = counts(strict)
    assert [outcome(strict, each) for each in cases] == [seen for seen, _ in cases.values()]
    assert_counted(strict, before, [counted for _, counted in cases.values()])
    (line,) = strict.logged("too large body")
    assert line["message"].endswith('bytes, client: 127.0.0.1, request: "POST /work"')


def test_timeouts_and_clients_that_hang_up(strict):
    before = counts(strict)
    begin_work(strict, 2).close()
    begin_work(strict, 4).close()  # its handler outlasts the timeout
    begin_stream(strict).close()
    late = [head(f"/work?wait=4&pad={SECRET * 500}"), head("/stream?gap=6&count=2")]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(outcome, [strict] * 2, late)) == [504, "cut off"]
    assert_counted(strict, before, ["app 499", "app 499", "app 200", "nginx 504", "nginx 504"])
    assert strict.metric(COUNT, route="/work", status="499") == 2
    causes = [line["message"] for line in strict.logged("upstream timed out")]
    assert any('from upstream, client: 127.0.0.1, request: "GET /work"' in each for each in causes)


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_timeout_that_a_blocked_loop_could_not_notice(strict):
    before = counts(strict)
    assert outcome(strict, head("/work?block=4")) == 504
    assert_counted(strict, before, ["nginx 504"])


def test_a_profile_names_only_the_route(strict):
    with urlopen(f"http://127.0.0.1:{strict.metrics_port}/profile", timeout=30) as profile:
        for line in profile:
            assert SECRET.encode() not in line
            if b"GET /work" in line:
                break
            outcome(strict, head("/work?wait=0.1", f"X-Script-Name: /{SECRET}\r\n"))
    assert b"GET /work" in line
    wait_for(lambda: strict.metric("http_requests_in_flight") == 0)


def test_a_worker_that_dies(strict):
    before, worker = counts(strict), strict.family("gunicorn")[1]
    with begin_stream(strict) as stream, begin_work(strict, 60) as post:
        worker.kill()
        assert post.recv(12) == b"HTTP/1.1 502"
        while stream.recv(2**16):
            pass
    assert_counted(strict, before, ["nginx 502", "nginx 502"])
    assert any('.sock"' in line["message"] for line in strict.logged("POST /work"))


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_malformed_requests_are_logged_without_their_text(strict):
    lines = [
        f"GET /spaced?a {SECRET} HTTP/1.1",
        f"GET http://user:{SECRET}@host/absolute HTTP/1.1",
        f"GET /fragment#{SECRET} HTTP/1.1",
        f"Cookie: {SECRET}",
        f"{SECRET}=1",
        f"GET /header HTTP/1.1\r\nBad Header: {SECRET}",
        f"GET /last?{SECRET * 3000} HTTP/1.1",
    ]
    for line in lines:
        assert outcome(strict, f"{line}\r\nHost: x\r\n\r\n".encode()) >= 400
    wait_for(lambda: strict.logged('"status":414') and strict.logged("GET /fragment 404"))
    assert strict.logged("GET /spaced 400") and strict.logged("GET /absolute 400")
    assert strict.logged(SECRET) == []


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_an_instance_whose_workers_are_all_stuck_says_that_it_is_unready(strict):
    assert strict.get("/readyz").status == 200
    wait_for(lambda: strict.metric("instance_ready") == 1)
    worker = strict.family("gunicorn")[1]
    worker.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: [each.value for each in strict.samples("instance_ready")] == [0])
    finally:
        worker.send_signal(signal.SIGCONT)
    wait_for(lambda: strict.metric("instance_ready") == 1)
