"""An app behaves through our stack as it does on plain gunicorn."""

import gzip
import json
import random
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from benchmarks.stacks import TEXTBOOK_WORKER, free_port
from tests.support.serving import request, send_raw, wait_for

# What any proxy adds or rewrites. X-Frame-Options and the like have their own test.
PROXYS_OWN = {"connection", "date", "server", "transfer-encoding", "content-length", "x-request-id"}
PROXYS_OWN |= {"x-request-start", "x-forwarded-for", "x-forwarded-proto", "x-content-type-options"}
PROXYS_OWN |= {"referrer-policy", "x-frame-options", "vary", "expect"}


@pytest.fixture(scope="module")
def plain_port(running, framework):
    port = free_port()
    command = [running.program.with_name("gunicorn"), f"{framework}_app:app", "--no-control-socket"]
    command += ["-k", TEXTBOOK_WORKER[framework], "-b", f"127.0.0.1:{port}", "--workers=1"]
    with subprocess.Popen(command, cwd=running.folder, stderr=subprocess.DEVNULL) as process:

        def answers():
            with suppress(OSError):
                return request(port, "GET", "/work")

        wait_for(answers)
        yield port
        process.terminate()


def essence(reply):
    if allowed := reply.headers["Allow"]:  # made from a set, so in any order
        reply.headers.replace_header("Allow", ", ".join(sorted(allowed.split(", "))))
    headers = sorted(
        (k.lower(), v) for k, v in reply.headers.items() if k.lower() not in PROXYS_OWN
    )
    if not reply.body.startswith(b"{") or "headers" not in (body := json.loads(reply.body)):
        return reply.status, headers, reply.body
    del body["server"]
    body["headers"] = [header for header in body["headers"] if header[0] not in PROXYS_OWN]
    return reply.status, headers, body


def cases():
    chance = random.Random(7)
    bodies = [
        b"",
        b"\x00\xff\r\n",
        "é😀".encode(),
        chance.randbytes(32_700),
        chance.randbytes(3 * 2**20),
    ]
    for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"]:
        yield method, "/echo/x", None, {}
        yield method, "/status/200", None, {}
        for body in bodies:
            yield method, "/echo/x", body, {"Content-Type": "application/octet-stream"}
    for body in bodies[1:]:
        yield "POST", "/echo/chunked", [body[:2], body[2:]], {}
    yield "POST", "/echo/gzip", gzip.compress(b"packed"), {"Content-Encoding": "gzip"}
    yield "POST", "/echo/expect", b"body", {"Expect": "100-continue"}
    for code in [200, 201, 204, 206, 301, 304, 400, 404, 413, 418, 429, 500, 502, 503, 504, 599]:
        yield "GET", f"/status/{code}", None, {}
    for path in [
        "a%2Fb",
        "a//b",
        "a/./b",
        "a/../b",
        "caf%C3%A9",
        "%FF",
        "a+b%20c",
        "a;b=c",
        "%25",
        "$uri",
    ]:
        yield "GET", f"/echo/{path}", None, {}
    for query in ["", "a=1&a=2", "a=%26%FF", "a=b+c", "a=?", "a[]=1", "a=%"]:
        yield "GET", f"/echo/x?{query}", None, {}
    for path in [
        "/file",
        "/folder",
        "/folder/",
        "/missing",
        "//echo/x",
        "/stream?count=3",
        "/crash",
    ]:
        yield "GET", path, None, {}
    yield "GET", "/file", None, {"Range": "bytes=5-20"}
    yield "GET", "/file", None, {"If-None-Match": "*"}
    yield (
        "GET",
        "/echo/x",
        None,
        {"X-Accent": "caf\xe9", "X-Empty": "", "Authorization": "Basic eA=="},
    )


def test_methods_statuses_encodings_and_bodies_are_the_same(running, plain_port):
    for method, path, body, headers in cases():
        headers = {"Host": "shop.test", **headers}
        ours, plain = (request(p, method, path, body, headers) for p in (running.port, plain_port))
        assert essence(ours) == essence(plain), (method, path, headers)


def test_repeated_headers_and_unknown_methods_are_the_same(running, plain_port, framework):
    heads = [b"GET /echo/x HTTP/1.1\r\nCookie: a=1\r\nX-A: 1\r\nx-a:  2 \r\nCookie: b=2"]
    heads += [b"FROB /echo/x HTTP/1.1"] * (framework == "flask")  # uvicorn refuses it
    for head in heads:
        ours, plain = (
            send_raw(p, head + b"\r\nHost: x\r\n\r\n") for p in (running.port, plain_port)
        )
        assert ours.status == 200
        assert essence(ours) == essence(plain)


def test_a_reply_before_the_body_is_read_arrives_and_spoils_no_connection(running):
    for size in (10, 40_000, 100_000, 5 * 2**20) * 5:
        assert running.post("/unread", b"x" * size).status == 401
        assert running.post("/echo/x", b"next").json()["size"] == 4


def test_a_request_that_arrives_behind_an_unread_body_is_answered(running):
    """nginx sends it once it has the reply. Here it is sent early, to win that race every time."""
    head = "Host: x\r\nX-Request-ID: a\r\nX-Forwarded-For: ::1\r\nX-Forwarded-Proto: http\r\n"
    head += f"X-Request-Start: t={time.time() + 60}\r\n"
    first = f"POST /unread HTTP/1.1\r\n{head}Content-Length: 40000\r\n\r\n{'x' * 40000}"
    with socket.socket(socket.AF_UNIX) as worker:
        worker.settimeout(10)
        worker.connect(str(next(running.temp.glob("*/live/0.sock"))))
        worker.sendall(f"{first}GET /work HTTP/1.1\r\n{head}\r\n".encode())
        replies = b""
        while b" 200 " not in replies:
            replies += (more := worker.recv(4096))
            assert more
    assert replies.startswith(b"HTTP/1.1 401")
