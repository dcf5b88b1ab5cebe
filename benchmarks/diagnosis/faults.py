"""The planted faults, the load that brings each out, and the right diagnosis."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from benchmarks.stacks import FRAMEWORKS, LOAD_CORE, pinned

EVENTS = """
CREATE TABLE events AS SELECT n::text AS note FROM generate_series(1, 150000) n; ANALYZE events
"""


@dataclass(frozen=True)
class Fault:
    name: str
    route: str | None  # the first part of its path; None if no one route is at fault
    rate: int
    cause: str
    function: str | None
    flags: Sequence[str] = ()
    settings: dict[str, str] = field(default_factory=dict)
    frameworks: Sequence[str] = FRAMEWORKS
    path: str = ""

    def is_named_by(self, diagnosis: Any) -> bool:
        route = diagnosis["route"] and diagnosis["route"].split("/")[1]
        function = diagnosis["location"] and diagnosis["location"].rpartition(" in ")[2]
        return (diagnosis["cause"], route, function) == (self.cause, self.route, self.function)


_ASGI = ["fastapi"]
FAULTS = [
    Fault("CPU in a handler", "cpu", 150, "cpu", "render_invoice"),
    Fault("CPU in a def route", "cpu_in_thread", 150, "cpu", "render_invoice", frameworks=_ASGI),
    Fault("CPU in a middleware", None, 220, "cpu", "check_signature", ["-HX-Signed: 1"], path="/"),
    Fault("a blocking call", "blocking", 110, "blocked_loop", "call_legacy_driver"),
    Fault(
        "a blocking client",
        "blocking_client",
        110,
        "blocked_loop",
        "blocking_client",
        frameworks=_ASGI,
    ),
    Fault(
        "a full thread pool",
        "threads",
        240,
        "threads",
        "export_report",
        ["--p99=1200ms"],
        {"WEB_CONCURRENCY": "1"},
        _ASGI,
    ),
    Fault("a transaction held across a call", "held", 100, "db_pool", "charge", ["--p99=700ms"]),
    Fault("a query for each row", "rows", 200, "db_query", "rows", ["--p99=8ms"]),
    Fault("a missing index", "search", 80, "db_query", "search", ["--p99=100ms"]),
    Fault("a locked row", "locked", 50, "db_query", "locked"),
    Fault("a slow downstream", "downstream", 80, "downstream", "charge"),
    Fault("MAX_IN_FLIGHT too low", "nap", 80, "limit", None, ["--p99=1s"], {"MAX_IN_FLIGHT": "6"}),
    Fault("an exception", "raises", 80, "errors", "parse_coupon"),
    Fault("a wait that is none of these", "nap", 80, "unknown", "nap"),
]
SETTINGS = {"DB_MAX_CONNECTIONS": "9"}


class _Slow(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(float(self.path[1:]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def slow_service() -> Iterator[str]:
    """It answers /0.5 after half a second."""
    ThreadingHTTPServer.request_queue_size = 512
    with ThreadingHTTPServer(("127.0.0.1", 0), _Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def load(fault: Fault, url: str, metrics: str, *flags: str, command: str = "check") -> Any:
    """The result, with what was printed under "printed"."""
    with tempfile.TemporaryDirectory() as folder:
        words = [str(Path(sys.executable).with_name("headroom")), command, url, "--json=out.json"]
        words += [f"--metrics={metrics}", "-f", str(Path(__file__).with_name("locustfile.py"))]
        words += [f"--rate={fault.rate}", *fault.flags, *flags]
        environ = os.environ | {"FAULT": fault.path or f"/{fault.route}/{{id}}"}
        done = subprocess.run(
            pinned(LOAD_CORE, *words), cwd=folder, env=environ, capture_output=True, text=True
        )
        if not (saved := Path(folder, "out.json")).exists():
            raise ChildProcessError(done.stderr)
        return json.loads(saved.read_text()) | {"printed": done.stdout}
