import json
import os
import pty
import re
import resource
import socket
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import pytest

from tests.support.serving import send_raw, wait_for

HOSTILE = 'a"b\\c\n{"level":"critical"}\x1b[31m %s \u2028 é'


def test_app_and_access_lines_have_the_contracts_fields_and_share_the_request_id(running):
    running.get(f"/log?text={urllib.parse.quote(HOSTILE)}&token=secret", {"X-Request-ID": "r.1"})
    wait_for(lambda: len(running.logged('"r.1"')) == 2)
    access, app = sorted(running.logged('"r.1"'), key=lambda line: line["logger"])
    for line in (access, app):
        assert datetime.fromisoformat(line.pop("time")).tzinfo
    assert app == {
        "level": "warning",
        "logger": "shop",
        "message": f"saw {HOSTILE}",
        "request_id": "r.1",
        "order": 7,
    }
    assert isinstance(access.pop("duration_ms"), int)
    assert access == {
        "level": "info",
        "logger": "access",
        "message": "GET /log 200",
        "request_id": "r.1",
        "method": "GET",
        "path": "/log",
        "query_names": "text&token",
        "status": 200,
        "client": "127.0.0.1",
    }


def test_an_access_line_has_the_names_of_a_query_and_nothing_else_of_it(running):
    queries = {
        "": "",
        "?HUSH": "",
        "?HUSH==&HUSH=": "",
        "?HUSH&Q=HUSH=x&empty=&f[a]=HUSH": "Q&f[a]",
        f"?{'HUSH' * 7}=1&page=2": "page",
        "?" + "&".join(f"p{n}=HUSH" for n in range(900)): "p0&p1&p2&p3&p4&p5",
    }
    for number, (query, names) in enumerate(queries.items()):
        running.get(f"/work{query}", {"X-Request-ID": f"query.{number}"})
        (line,) = wait_for(lambda number=number: running.logged(f'"query.{number}"'))
        assert line["query_names"] == names and "HUSH" not in str(line)


def test_any_bytes_in_a_request_leave_the_log_valid(running):
    for target in (b'/"\\\xff\xfe', b"/" + b'"' * 9000, b"/\x1b[2J", b"/a b", b"/%00", b"/\xc3"):
        send_raw(running.port, b"GET " + target + b" HTTP/1.1\r\nHost: x\r\n\r\n")
    for junk in (b"\x16\x03\x01\x02\x00\x01\n", b"GET /\r\n", b"GET /gone HTTP/1.1\r\n"):
        with socket.create_connection(("127.0.0.1", running.port)) as connection:
            connection.sendall(junk)
    running.get("/work?wait=1.01", {"X-Request-ID": "last"})
    assert wait_for(lambda: running.logged('"last"'))[0]["duration_ms"] >= 1000
    assert all({"time", "level", "logger", "message"} <= set(line) for line in running.logs())
    assert any(line.get("path", "").startswith('/"\\') for line in running.logs())


def channel(kind):
    if kind == "socket":
        return [end.detach() for end in socket.socketpair()]
    return os.pipe() if kind == "pipe" else pty.openpty()


def read_to_end(descriptor):
    chunks = []
    with suppress(OSError):  # a terminal ends with EIO
        while chunk := os.read(descriptor, 2**16):
            chunks.append(chunk)
    os.close(descriptor)
    return b"".join(chunks)


@pytest.mark.parametrize("kind", ["file", "pipe", "socket", "terminal"])
@pytest.mark.either_framework
def test_lines_stay_whole_under_load(serve, kind):
    with ThreadPoolExecutor(9) as pool:
        if kind == "file":
            serve.start()
        else:
            reading, writing = channel(kind)
            output = pool.submit(read_to_end, reading)
            serve.launch(stdout=writing)
            os.close(writing)
            wait_for(serve.is_up)
        try:
            list(pool.map(serve.get, ["/noise?size=9000"] * 200))
        finally:
            assert serve.stop() == 0
    text = (serve.log_file.read_bytes() if kind == "file" else output.result()).decode()
    if kind == "terminal":
        assert all(re.match(r"\d\d:\d\d:\d\d\.\d{3} INFO ", line) for line in text.splitlines())
    else:
        assert all(json.loads(line)["level"] == "info" for line in text.splitlines())
    for message in ("<" + "x" * 9000 + ">", "<" + "y" * 9000 + ">", "GET /noise 200"):
        assert text.count(message) == 200


@pytest.mark.either_framework
def test_a_stalled_reader_costs_log_lines_but_not_requests_or_memory(serve):
    reading, writing = os.pipe()
    serve.start(stdout=writing)
    os.close(writing)
    before = serve.process.memory_info().rss
    assert {serve.get("/noise?size=200000").status for _ in range(300)} == {200}  # 120 MB of log
    assert serve.process.memory_info().rss - before < 40 * 2**20
    with os.fdopen(reading) as log:
        assert any("dropped" in json.loads(line)["message"] for line in log)
    assert serve.get("/noise?size=10").status == 200  # and now the reader has gone
    assert serve.stop() == 0


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_text_logs_keep_a_requests_text_on_its_line(serve):
    serve.start(LOG_FORMAT="text", LOG_LEVEL="warning", ACCESS_LOG="false")
    serve.get(f"/log?text={urllib.parse.quote(HOSTILE)}")
    serve.get("/missing")
    serve.stop()
    (line,) = serve.lines_of("serve.log")
    assert r'WARNING shop: saw a"b\c\n{"level":"critical"}\x1b[31m %s \u2028 é' in line


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_the_relay_outlives_a_failure_of_its_own(serve):
    serve.start(WEB_CONCURRENCY=1)
    limits = serve.process.rlimit(resource.RLIMIT_NOFILE)
    serve.process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    serve.family("gunicorn")[1].kill()  # the relay cannot accept the next one's channel
    assert (
        "Too many open files" in wait_for(lambda: serve.logged("could not be read"))[0]["exception"]
    )
    serve.process.rlimit(resource.RLIMIT_NOFILE, limits)
    wait_for(lambda: serve.get("/log?text=back").status == 200)
    wait_for(lambda: serve.logged("saw back") and serve.logged("GET /log 200"))
