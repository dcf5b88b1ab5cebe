"""Steady load on the generated services. Exits 1 on any error.

Both frameworks run at once: this looks for leaks, not for speed.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks.stacks import FRAMEWORKS, Stack, generate, ours
from benchmarks.wrk import Workload, run_wrk

WORKLOADS = [
    Workload("read", "/", 8, "name"),
    Workload("post", "/examples/greetings", 8, "Ada", '{"name": "Ada"}'),
    Workload("wait", "/examples/wait", 32, "waited_ms"),
]


def usage(stack: Stack) -> str:
    return f"{stack.memory_mb():.1f} MB, {sum(p.num_fds() for p in stack.processes())} open files"


def soak(framework: str, seconds: int) -> int:
    with generate(framework) as service, ours(replace(service, app="")) as stack:

        def load(seconds: int) -> tuple[float, int]:
            with ThreadPoolExecutor() as pool:
                results = list(pool.map(lambda w: run_wrk(stack.url, w, seconds), WORKLOADS))
            time.sleep(3)  # for idle connections to close
            return sum(r.rate for r in results) * seconds, sum(r.errors for r in results)

        load(10)
        start = usage(stack)
        requests, errors = load(seconds)
        print(f"{framework}: {requests:,.0f} requests, {errors} errors; {start} -> {usage(stack)}")
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    with ThreadPoolExecutor() as pool:
        return 1 if sum(pool.map(lambda name: soak(name, seconds), FRAMEWORKS)) else 0


if __name__ == "__main__":
    sys.exit(main())
