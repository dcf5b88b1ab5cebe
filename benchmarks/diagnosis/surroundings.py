"""What the planted faults need outside the service: a slow service, a far database, a busy CPU."""

import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from benchmarks.stacks import SERVER_CORE, pinned

DISTANCE = 0.1  # seconds for a round trip to the database
HOGS = 12


@contextmanager
def _serving(server: socketserver.ThreadingTCPServer | ThreadingHTTPServer) -> Iterator[int]:
    server.daemon_threads = True
    with server:
        server.socket.listen(512)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.shutdown()


class _Slow(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        part, _, seconds = self.path.rpartition("/")
        time.sleep(0 if part else float(seconds))
        with suppress(OSError):
            self.send_response(200)
            self.end_headers()
            time.sleep(float(seconds) if part else 0)
            self.wfile.write(b"done\n")

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def slow_service() -> Iterator[str]:
    """It answers /0.5 after half a second. For /body/0.5, only the body is that late."""
    with _serving(ThreadingHTTPServer(("127.0.0.1", 0), _Slow)) as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def database_relay(url: str) -> Iterator[str]:
    """The URL of the same database, a long way off."""
    path = f"{parse_qs(urlsplit(url).query)['host'][0]}/.s.PGSQL.5432"

    def pass_on(source: socket.socket, target: socket.socket, delay: float) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                time.sleep(delay)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with socket.socket(socket.AF_UNIX) as database:
                database.connect(path)
                there = self.request, database, DISTANCE
                threading.Thread(target=pass_on, args=there, daemon=True).start()
                pass_on(database, self.request, 0)

    with _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)) as port:
        yield f"postgresql://postgres@127.0.0.1:{port}/postgres"


@contextmanager
def troubled(around: str) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(HOGS if around == "hogs" else 0):
            spin = pinned(SERVER_CORE, "sh", "-c", "while :; do :; done")
            stack.callback(stack.enter_context(subprocess.Popen(spin, start_new_session=True)).kill)
        yield
