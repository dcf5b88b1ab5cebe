"""Neither a server nor a locustfile can tell headroom's short way from stock Locust.

SEEDS=1-50 runs many more exchanges.
"""

import contextlib
import gzip
import json
import os
import re
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import brotli
import pytest

from tests.support.load_tool import HEADROOM

FIRST, _, LAST = os.environ.get("SEEDS", "5").partition("-")
LOCUSTFILE = Path(__file__).with_name("exchanges.py")
BODY = '{"word": "café"}'.encode()
OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"


def sized(body=BODY, more=b"", first=OK):
    return first + more + b"Content-Length: %d\r\n\r\n" % len(body) + body


def moved(status, to=b"/ok"):
    return sized(b"moved", b"Location: %s\r\n" % to, b"HTTP/1.1 %d Moved\r\n" % status)


CHUNKS = [OK + b"Transfer-Encoding: chunked\r\n\r\n", b"3\r\n[1,\r\n", b"2;x=y\r\n2]\r\n0\r\n\r\n"]
# Each is the pieces to send, with a wait between them. None closes the connection.
REPLIES = {
    "ok": [sized()],
    "slow": [b"", b"", sized()],
    "created": [sized(first=b"HTTP/1.1 201 Created\r\nLocation: /ok\r\n")],
    "empty": [b"HTTP/1.1 204 No Content\r\n\r\n"],
    "unchanged": [b"HTTP/1.1 304 Not Modified\r\n\r\n"],
    "odd-headers": [sized(more=b"X-Twice: a\r\nx-twice: b\r\nX-Empty:\r\nX-Latin: \xe9\r\n")],
    "latin": [sized(b"\xe9", first=b"HTTP/1.1 200 \r\nContent-Type: text/x; charset=latin-1\r\n")],
    "large": [sized(b"[" + b"1," * 100_000 + b"1]")],
    "halves": [sized()[:20], sized()[20:-5], sized()[-5:]],
    "chunks": [b"".join(CHUNKS)],
    "spaced-chunks": CHUNKS,
    "trailer": [CHUNKS[0] + b"1\r\n7\r\n0\r\nX-Sum: 1\r\n\r\n"],
    "early-hints": [b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + sized()],
    "cookie": [sized(more=b"SET-COOKIE: session=1; Path=/\r\n")],
    "gzip": [sized(gzip.compress(BODY), b"Content-Encoding: gzip\r\n")],
    "large-gzip": [sized(gzip.compress(b"7" * 70_000, 0), b"Content-Encoding: gzip\r\n")],
    "deflate": [sized(zlib.compress(BODY), b"content-encoding: deflate\r\n")],
    "raw-deflate": [sized(zlib.compress(BODY, wbits=-15), b"content-encoding: deflate\r\n")],
    "br": [sized(brotli.compress(BODY), b"Content-Encoding: br\r\n")],
    "twice": [sized(gzip.compress(brotli.compress(BODY)), b"Content-Encoding: br, gzip\r\n")],
    "unknown-coding": [sized(more=b"Content-Encoding: zstd\r\n")],
    "surplus": [sized() + sized(), None],
    "bad-gzip": [sized(gzip.compress(BODY)[:-9], b"Content-Encoding: gzip\r\n")],
    "bad-br": [sized(brotli.compress(BODY)[:-2], b"Content-Encoding: br\r\n")],
    "found": [moved(302)],
    "kept": [moved(307, b"/gzip")],
    "loop": [moved(302, b"/loop")],
    "missing": [sized(first=b"HTTP/1.1 404 Not Found\r\n")],
    "broken": [sized(first=b"HTTP/1.1 500 Error\r\n")],
    "close": [sized(more=b"Connection: close\r\n"), None],
    "hang-up": [sized(), None],
    "old": [sized(first=b"HTTP/1.0 200 OK\r\n"), None],
    "until-closed": [OK + b"\r\n" + BODY, None],
    "cut": [sized()[:-3], None],
    "garbage": [b"HTTP/1.1 200 OK\r\nno colon\r\n\r\n", None],
    "drop": [None],
    "reset": [None],
}


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def setup(self):
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def handle(self):
        first = None
        with contextlib.suppress(OSError):
            while head := b"".join(iter(self._header, b"")):
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = self.rfile.read(int(length[1]) if length else 0)
                first = len(self.server.heard) if first is None else first
                self.server.heard.append((f"on the connection of request {first}", head, body))
                if not self._answer(head):
                    break
        self.request.close()

    def _header(self):
        return b"" if (line := self.rfile.readline()) == b"\r\n" else line

    def _answer(self, head):
        name = re.match(rb"\w+ /([\w-]+)", head)[1].decode()
        pieces = REPLIES[name]
        if name == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if head.startswith(b"HEAD"):
            pieces = [b"", b"", sized()[: -len(BODY)]]
        for position, piece in enumerate(pieces):
            if piece is None:
                return False
            time.sleep(0.01 * bool(position))
            self.wfile.write(piece)
        return True


@pytest.fixture(params=["http", "https"])
def server(request, tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.tls, server.handle_error = True, None, lambda *_: None
        server.url = f"{request.param}://127.0.0.1:{server.server_address[1]}"
        if request.param == "https":
            pem = tmp_path / "both.pem"
            make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
            subprocess.run([*make.split(), "-keyout", pem, "-out", pem], capture_output=True)
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(pem)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_server_and_the_locustfile_see_the_same(server, tmp_path, seed):
    def run(*command):
        server.heard, seen = [], tmp_path / "seen.json"
        seen.unlink(missing_ok=True)
        given = {"SEEN": seen, "SEED": f"{seed}{server.url[4]}", "COUNT": 400}
        environ = {k: str(v) for k, v in given.items()} | {"REPLIES": " ".join(REPLIES)}
        done = subprocess.run(
            [*command, "-f", LOCUSTFILE],
            cwd=tmp_path,
            env=os.environ | environ,
            capture_output=True,
            timeout=60,
        )
        assert seen.exists(), done.stderr.decode()
        return server.heard, json.loads(seen.read_text())

    stock = run(sys.executable, "-m", "locust", "--headless", "-H", server.url)
    ours = run(HEADROOM, "check", server.url, "--insecure", "--rate=200", "--warmup=0")

    for theirs, mine in zip(stock[0], ours[0], strict=True):
        assert mine == theirs
    for theirs, mine in zip(stock[1]["seen"], ours[1]["seen"], strict=True):
        assert mine == theirs
    assert ours[1]["kinds"].count("LeanResponse") > 10
    assert "LeanResponse" not in stock[1]["kinds"]


@pytest.mark.parametrize("reply", ["ok", "halves", "close", "hang-up"])
def test_a_plain_url_keeps_each_connection_until_the_server_closes_it(headroom, server, reply):
    server.heard = []
    options = ["--insecure", "--rate=20", "--duration=2s", "--warmup=0", "--arrivals=even"]
    run = headroom("check", f"{server.url}/{reply}", *options, "--json=result.json").result

    connections = {connection for connection, _, _ in server.heard}
    # A hang-up may cross with the next request. If none was noticed, half of them would fail.
    assert run["failures"] <= (run["requests"] / 4 if reply == "hang-up" else 0)
    assert len(server.heard) >= 30
    if None in REPLIES[reply]:
        assert len(connections) == len(server.heard)
    else:
        assert len(connections) <= run["generator"]["users"]
