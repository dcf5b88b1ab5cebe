"""The generated service's memory, idle and at its peak. The chart's defaults come from this."""

import itertools
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.database import seeded_database
from benchmarks.stacks import FRAMEWORKS, Stack, generate, ours
from benchmarks.wrk import Workload, run_wrk

BUSY = Workload("busy", "/examples/greetings", 64, "Ada", '{"name": "Ada"}')
BOOKS = Workload("busy", "/books", 64, "Book 1")
SECONDS = 4


def peak_mb(stack: Stack, workload: Workload) -> float:
    samples = []
    with ThreadPoolExecutor() as pool:
        load = pool.submit(run_wrk, stack.url, workload, SECONDS)
        while wait([load], timeout=0.5).not_done:
            samples.append(stack.memory_mb())
    if not load.result().rate:
        raise SystemExit(f"no request to {workload.path} succeeded")
    return max(samples)


def main() -> None:
    print("| framework | database | workers | idle | 64 clients | MAX_IN_FLIGHT reached |")
    print("|---|---|---|---|---|---|")
    for framework, database in itertools.product(FRAMEWORKS, ["none", "postgres"]):
        with generate(framework, database=database) as service, ExitStack() as cleanup:
            plain = database == "none"
            settings = {} if plain else cleanup.enter_context(seeded_database(service))
            for cpus in (1, 2):
                workers = 2 * cpus + 1
                full = Workload("full", "/examples/wait?ms=1000", 1024 * workers, "waited_ms")
                with ours(replace(service, app=""), settings | {"APP_CPUS": str(cpus)}) as stack:
                    sizes = [stack.memory_mb()]
                    sizes += [peak_mb(stack, load) for load in (BUSY if plain else BOOKS, full)]
                cells = [framework, database, str(workers), *(f"{mb:.0f} MiB" for mb in sizes)]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
