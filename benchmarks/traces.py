"""What traces cost at 1% sampling, beside the same service with none. As in signals.py."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

from benchmarks.compare import judge
from benchmarks.database import ROUTES, seeded_database
from benchmarks.signals import share_lost
from benchmarks.stacks import LOAD_CORE, Stack, free_port, generate, ours, pinned
from benchmarks.wrk import HELLO

MOST_COST = 0.1
COLLECTOR = """
import http.server as web, sys
class Sink(web.BaseHTTPRequestHandler):
    def do_POST(self):
        print(len(self.rfile.read(int(self.headers["Content-Length"]))), flush=True)
        self.send_response(200), self.end_headers()
web.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Sink).serve_forever()
"""


@contextmanager
def sampling() -> Iterator[dict[str, str]]:
    port = free_port()
    command = pinned(LOAD_CORE, sys.executable, "-IS", "-c", COLLECTOR, str(port))
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as collector:
        try:
            yield {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
                "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
                "OTEL_TRACES_SAMPLER_ARG": "0.01",
            }
        finally:
            collector.terminate()
        if not collector.communicate()[0]:
            raise RuntimeError("no span reached the collector")


def has_exporter(stack: Stack) -> bool:
    """protobuf's C extension shows among a process's mapped files."""
    return any("_upb" in m.path for process in stack.processes() for m in process.memory_maps())


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    met = []
    with generate(framework, database="postgres") as plain, seeded_database(plain) as settings:
        books = replace(plain, app=f"apps.{framework}_books:app")
        for service, workload in ((plain, HELLO), (books, ROUTES[0])):
            lost = []
            for _ in range(runs):
                with (
                    sampling() as traced,
                    ours(service, settings | traced) as on,
                    ours(service, settings) as off,
                ):
                    lost.append(share_lost(on, off, workload, seconds))
                    loaded = has_exporter(on), has_exporter(off)
                    memory = on.memory_mb() - off.memory_mb()
            claim = f"{workload.name}, 1% sampled: {median(lost):.1%} of the replies for the CPU, "
            claim += f"from {min(lost):.1%} to {max(lost):.1%} (under {MOST_COST:.0%}); "
            met.append(judge(f"{claim}{memory:.0f} MiB more", median(lost) < MOST_COST))
        met.append(judge("off: the exporter is not loaded", loaded == (True, False)))
    return met
