"""Ordinary workloads, beside stock gunicorn or uvicorn. Exits 1 if we do worse than stock."""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from time import monotonic

import uvloop

from benchmarks.compare import judge, option_parser
from benchmarks.database import seeded_database
from benchmarks.ordinary.client import Reply
from benchmarks.ordinary.memory import Peaks
from benchmarks.ordinary.workloads import WORKLOADS, Workload
from benchmarks.stacks import (
    FRAMEWORKS,
    LOAD_CORE,
    MODELS,
    THREADS,
    Service,
    Stack,
    generate,
    ours,
    textbook,
)

MOST_MEMORY = 1.3  # as a multiple of stock's
SAMPLE_EVERY = 0.05


@dataclass(frozen=True)
class Outcome:
    replies: list[Reply]
    seconds: float
    peaks: Peaks

    @property
    def faults(self) -> Counter[str]:
        return Counter(reply.fault for reply in self.replies if reply.fault)

    @property
    def served(self) -> int:
        return len(self.replies) - self.faults.total()

    @property
    def rate(self) -> float:
        return self.served / self.seconds

    def __str__(self) -> str:
        slowest = max(reply.seconds for reply in self.replies)
        return (
            f"served {self.served:,} of {len(self.replies):,}, {self.rate:,.0f}/s, slowest "
            f"{slowest:.1f} s; workers {self.peaks.workers:.0f} MiB, "
            f"whole instance {self.peaks.instance:.0f} MiB"
        )


async def apply(workload: Workload, stack: Stack) -> Outcome:
    peaks, began = Peaks(stack), monotonic()
    load = asyncio.ensure_future(workload.load(stack))
    while not load.done():
        await asyncio.wait([load], timeout=SAMPLE_EVERY)
        await asyncio.to_thread(peaks.sample)
    return Outcome(load.result(), monotonic() - began, peaks)


async def apply_to_all(workload: Workload, stacks: list[Stack]) -> list[Outcome]:
    if workload.mostly_waits:
        return await asyncio.gather(*(apply(workload, stack) for stack in stacks))
    return [await apply(workload, stack) for stack in stacks]


def run(
    service: Service, database: dict[str, str], model: str, workload: Workload
) -> list[Outcome]:
    """Stock's and then ours, each freshly started."""
    apps = ("textbook", "books") if workload.uses_database else ("ordinary", "ordinary")
    plain, own = (replace(service, app=f"apps.{service.framework}_{app}:app") for app in apps)
    settings = database | {"WEB_CONCURRENCY": str(workload.workers), "GRACEFUL_TIMEOUT": "2s"}
    threads = THREADS if model == "threads" else 0
    if threads:
        settings |= {"WORKER_MODEL": "threads"}
    stock_settings = database | workload.stock_settings
    with (
        textbook(plain, stock_settings, threads, workload.workers, workload.cores) as stock,
        ours(own, settings, workload.cores) as stack,
    ):
        return uvloop.run(apply_to_all(workload, [stock, stack]))


def assess(workload: Workload, stock: Outcome, own: Outcome) -> list[bool]:
    print(f"  stock  {stock}\n  ours   {own}")
    if stock.faults:  # then the run has compared nothing
        return [judge(f"stock serves every request, but for {dict(stock.faults)}", False)]
    memory = own.peaks.without_fixed_cost / stock.peaks.without_fixed_cost
    whole = own.peaks.instance / stock.peaks.instance
    met = [
        judge(f"requests not served: {dict(own.faults) or 'none'}", not own.faults),
        judge(
            f"{memory:.2f} times stock's peak memory (at most {MOST_MEMORY}); "
            f"{whole:.2f} with the fixed cost of nginx, serve and supervisor",
            memory <= MOST_MEMORY,
        ),
    ]
    if least := workload.least_rate:
        rate = own.rate / stock.rate
        met.append(judge(f"{rate:.2f} times stock's req/s (at least {least})", rate >= least))
    return met


def measure(framework: str, models: list[str], names: list[str]) -> list[str]:
    """Gives the workloads that missed."""
    missed = []
    with ExitStack() as cleanup:
        service = cleanup.enter_context(generate(framework, database="postgres"))
        install = ["uv", "pip", "install", "--quiet", "--python=.venv", "numpy"]
        subprocess.run(install, cwd=service.root, check=True)
        database = cleanup.enter_context(seeded_database(service))
        cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, {LOAD_CORE})
        for model in models:
            for name in names:
                if model in (workload := WORKLOADS[name]).models:
                    print(f"{model}, {name}: {workload.name}", flush=True)
                    if not all(assess(workload, *run(service, database, model, workload))):
                        missed.append(f"{name} on {model}")
    return missed


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, action="append", dest="models")
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    options = parser.parse_args()
    names, frameworks = options.only or list(WORKLOADS), options.frameworks or FRAMEWORKS
    models = [
        model
        for model in options.models or MODELS
        if MODELS[model] in frameworks and any(model in WORKLOADS[name].models for name in names)
    ]
    if not models:
        parser.error("none of those workloads runs on that framework and worker model")
    missed = []
    for framework in frameworks:
        if its_models := [model for model in models if MODELS[model] == framework]:
            missed += measure(framework, its_models, names)
    print(f"Missed: {', '.join(missed)}" if missed else "Every bound was met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
