"""What the diagnosis costs: its signals, which are always on, and its sampling of stacks.

Both services are loaded at once on one core, so the kernel alternates them every few milliseconds
and the core's drift cancels. Turns of wrk would not do: the budget fills up between them.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import median

from benchmarks.compare import judge
from benchmarks.database import ROUTES, seeded_database
from benchmarks.stacks import LOAD_CORE, Stack, generate, ours, pinned
from benchmarks.wrk import HELLO, Workload, run_wrk

MOST_COST = {"signals": 0.03, "signals and sampling": 0.05}
WARM_UP = 6  # or what was saved of the budget while idle would count
READER = """
import sys, urllib.request as web
for line in web.build_opener(web.ProxyHandler({})).open(sys.argv[1]): pass
"""


@contextmanager
def sampled(stack: Stack) -> Iterator[None]:
    workers = [process for process in stack.processes() if "gunicorn" in process.cmdline()][1:]
    at_rest = sum(worker.num_threads() for worker in workers)

    url = str(stack.metrics_url).replace("/metrics", "/profile")
    with subprocess.Popen(pinned(LOAD_CORE, sys.executable, "-IS", "-c", READER, url)) as reader:
        try:
            deadline = time.monotonic() + 10
            while sum(worker.num_threads() for worker in workers) < at_rest + len(workers):
                if time.monotonic() > deadline:
                    raise TimeoutError("the workers do not sample")
                time.sleep(0.02)
            yield
        finally:
            reader.terminate()


def replies_a_cpu_second(workload: Workload, seconds: int, stack: Stack) -> float:
    before = stack.cpu_seconds()
    return run_wrk(stack.url, workload, seconds).replies / (stack.cpu_seconds() - before)


def share_lost(on: Stack, off: Stack, workload: Workload, seconds: int) -> float:
    with ThreadPoolExecutor() as pool:
        for length in (WARM_UP, seconds):
            got, base = pool.map(partial(replies_a_cpu_second, workload, length), (on, off))
    return 1 - got / base


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    met = []
    with generate(framework, database="postgres") as plain, seeded_database(plain) as settings:
        books = replace(plain, app=f"apps.{framework}_books:app")
        for service, workload in ((plain, HELLO), (books, ROUTES[0])):
            always, asked = [], []
            # Started afresh for each run, as one start can be a little faster than the next.
            for _ in range(runs):
                unmeasured = settings | {"METRICS_BIND": ""}
                with ours(service, settings) as on, ours(service, unmeasured) as off:
                    always.append(share_lost(on, off, workload, seconds))
                    with sampled(on):
                        asked.append(share_lost(on, off, workload, seconds))
            for (name, most), found in zip(MOST_COST.items(), (always, asked), strict=True):
                claim = f"{workload.name}, {name}: {median(found):.1%} of the replies for the CPU, "
                claim += f"from {min(found):.1%} to {max(found):.1%} (under {most:.0%})"
                met.append(judge(claim, median(found) < most))
    return met
