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
    """Anonymous memory, since a share of mapped files moves as other programs come and go."""
    processes = stack.processes()
    memory = sum(info.rss - info.shared for info in (p.memory_info() for p in processes))
    return f"{memory / 2**20:.1f} MiB, {sum(p.num_fds() for p in processes)} open files"


def soak(framework: str, seconds: int) -> int:
    with generate(framework) as service, ours(replace(service, app="")) as stack:

        def load(seconds: int) -> tuple[float, int]:
            with ThreadPoolExecutor() as pool:
                results = list(pool.map(lambda w: run_wrk(stack.url, w, seconds), WORKLOADS))
            time.sleep(3)  # for idle connections to close
            return sum(r.rate for r in results) * seconds, sum(r.errors for r in results)

        load(10)
        requests, errors, marks = 0.0, 0, [usage(stack)]
        for _ in range(2):  # a leak grows as much in the second half
            sent, failed = load(seconds // 2)
            requests, errors = requests + sent, errors + failed
            marks.append(usage(stack))
        print(f"{framework}: {requests:,.0f} requests, {errors} errors; {' -> '.join(marks)}")
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    with ThreadPoolExecutor() as pool:
        return 1 if sum(pool.map(lambda name: soak(name, seconds), FRAMEWORKS)) else 0


if __name__ == "__main__":
    sys.exit(main())
