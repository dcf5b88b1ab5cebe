"""The generated service's memory, idle and at its peak. The chart's defaults come from this.

The second table has the memory that PRELOAD leaves, as a share of that without it.
"""

import argparse
import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.database import seeded_database
from benchmarks.stacks import FRAMEWORKS, MODELS, Service, Stack, generate, ours
from benchmarks.wrk import Workload, run_wrk

BUSY = Workload("busy", "/examples/greetings", 64, "Ada", '{"name": "Ada"}')
BOOKS = Workload("busy", "/books", 64, "Book 1")
PREDICT = Workload("predict", "/predict", 16, "features")
SECONDS = 4
PAYLOADS = {
    "a numpy array, all of it read": {"MODEL": "array", "ROWS_IN_USE": "0"},
    "Python objects, 1,000 of them read": {"MODEL": "objects", "ROWS_IN_USE": "1000"},
    "Python objects, all of them read": {"MODEL": "objects", "ROWS_IN_USE": "0"},
}


def peak_mb(stack: Stack, workload: Workload) -> float:
    samples = []
    with ThreadPoolExecutor() as pool:
        load = pool.submit(run_wrk, stack.url, workload, SECONDS)
        while wait([load], timeout=0.5).not_done:
            samples.append(stack.memory_mb())
    if not load.result().rate:
        raise SystemExit(f"no request to {workload.path} succeeded")
    return max(samples)


def print_generated() -> None:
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


def idle_and_loaded(service: Service, settings: dict[str, str]) -> tuple[float, float]:
    with ours(service, settings | {"APP_CPUS": "2"}) as stack:
        return stack.memory_mb(), max(peak_mb(stack, PREDICT), stack.memory_mb())


def print_preloaded(frameworks: list[str]) -> None:
    print("| model | workers | without PRELOAD | idle | after load |")
    print("|---|---|---|---|---|")
    for framework in frameworks:
        with generate(framework) as generated:
            install = ["uv", "pip", "install", "--quiet", "--python=.venv", "numpy"]
            subprocess.run(install, cwd=generated.root, check=True)
            service = replace(generated, app=f"apps.model:{framework}()")
            models = [model for model in MODELS if MODELS[model] == framework]
            for model, payload in itertools.product(models, PAYLOADS):
                settings = PAYLOADS[payload] | {"WORKER_MODEL": "" if model == "asgi" else model}
                usual = idle_and_loaded(service, settings)
                shared = idle_and_loaded(service, settings | {"PRELOAD": "true"})
                shares = [f"{mb / of:.0%}" for mb, of in zip(shared, usual, strict=True)]
                cells = [payload, model, f"{usual[1]:.0f} MiB", *shares]
                print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preload", nargs="+", choices=FRAMEWORKS, help="only the second table")
    if not (frameworks := parser.parse_args().preload):
        print_generated()
        print()
    print_preloaded(frameworks or [*FRAMEWORKS])


if __name__ == "__main__":
    main()
