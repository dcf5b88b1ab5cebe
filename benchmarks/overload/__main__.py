"""Offer a service three times its capacity, in several shapes. Exits 1 if a target is missed."""

import asyncio
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import uvloop

from benchmarks.compare import judge, option_parser
from benchmarks.database import seeded_database
from benchmarks.overload import bounds, recovery
from benchmarks.overload.shapes import SHAPES, Shape
from benchmarks.stacks import (
    FRAMEWORKS,
    LOAD_CORE,
    MODELS,
    THREADS,
    Service,
    Stack,
    generate,
    once_idle,
    ours,
    released_template,
    textbook,
)
from benchmarks.timetable import GIVE_UP_AFTER, Reply, at_random, evenly, offer, probe
from benchmarks.wrk import Workload, run_wrk

RELEASE = "50dfc05"  # version 0.1.0, the baseline for the small reply
SECONDS = 12
SETTLING_SECONDS = 5  # not counted: the queue is still filling, which would flatter every stack


@dataclass(frozen=True)
class Outcome:
    capacity: float
    share: float
    p99: float
    lost: int
    slowest_probe: float
    growth_mb: float
    lag_after: float  # over the usual latency, 2 s after the load
    neighbour_share: float


def capacity_of(stack: Stack, shape: Shape) -> float:
    if shape.capacity:
        return shape.capacity
    return run_wrk(once_idle(stack).url, Workload(shape.name, shape.path, 48), 3).rate


def share_answered(replies: list[Reply]) -> float:
    return sum(reply.status == 200 for reply in replies) / len(replies)


async def overload(stack: Stack, shape: Shape, capacity: float) -> Outcome:
    async def usual() -> float:
        return median(reply.seconds for reply in await offer(stack.url, shape.path, evenly(10, 1)))

    before, memory = await usual(), [stack.memory_mb()]
    load = asyncio.create_task(
        offer(stack.url, shape.path, evenly(shape.times * capacity, SECONDS), shape.retries)
    )
    probes = asyncio.create_task(probe(stack.url, evenly(5, SECONDS)))
    beside = evenly(10, SECONDS) if shape.neighbour else [0]
    neighbour = asyncio.create_task(offer(stack.url, shape.neighbour or "/healthz", beside))
    ended = asyncio.create_task(asyncio.sleep(SECONDS + 2))
    for _ in range(3):
        await asyncio.sleep(SECONDS / 4 - 0.2)
        memory.append(await asyncio.to_thread(stack.memory_mb))
    await ended
    after, replies = await usual(), await load
    counted = [r for r in replies if SETTLING_SECONDS <= r.due + r.seconds < SECONDS]
    answered = [r.seconds for r in counted if r.status == 200]
    return Outcome(
        capacity,
        sum(each <= shape.within for each in answered) / (SECONDS - SETTLING_SECONDS) / capacity,
        sorted(answered)[int(len(answered) * 0.99)] if answered else GIVE_UP_AFTER,
        sum(not (r.status == 200 or (r.status == 503 and r.retry_after)) for r in replies),
        max(each.seconds if each.status == 200 else GIVE_UP_AFTER for each in await probes),
        max(memory) - memory[0],
        after - before,
        share_answered(await neighbour),
    )


def run_once(label: str, stack: Stack, shape: Shape, capacity: float | None = None) -> Outcome:
    capacity = capacity or capacity_of(stack, shape)
    got = uvloop.run(overload(once_idle(stack), shape, capacity))
    print(
        f"    {label}: {got.share:.0%} of {capacity:.0f}/s, p99 {got.p99:.2f} s, {got.lost} lost, "
        f"slowest probe {got.slowest_probe:.2f} s, {got.growth_mb:+.0f} MiB, "
        f"{got.lag_after * 1000:+.0f} ms after",
        flush=True,
    )
    return got


def beside_the_release(service: Service, stack: Stack, shape: Shape, runs: int) -> list[Outcome]:
    """Both get the same load, and the share is of what the release answered."""
    outcomes = []
    with (
        released_template(RELEASE) as template,
        generate(service.framework, template) as released,
        ours(released) as old,
    ):
        for number in range(runs):
            turn = partial(run_once, shape=shape, capacity=capacity_of(old, shape))
            order = sorted({"ours": stack, RELEASE: old}.items(), reverse=number % 2 == 1)
            got = {label: turn(label, each) for label, each in order}
            outcomes.append(replace(got["ours"], share=got["ours"].share / got[RELEASE].share))
    return outcomes


def assess(service: Service, stack: Stack, shape: Shape, runs: int) -> list[bool]:
    if shape.least:
        outcomes = [run_once("ours", stack, shape) for _ in range(runs)]
    else:
        outcomes = beside_the_release(service, stack, shape, runs)

    def over_runs(combine: Callable[[list[float]], float], name: str) -> float:
        return combine([getattr(outcome, name) for outcome in outcomes])

    share, least = over_runs(median, "share"), shape.least or 1
    slowest, lag = over_runs(max, "slowest_probe"), over_runs(median, "lag_after")
    lost, growth = over_runs(sum, "lost"), over_runs(max, "growth_mb")
    of = f"capacity within {shape.within:g} s" if shape.least else f"what {RELEASE} answers"
    met = [
        judge(f"{share:.0%} of {of} (at least {least:.0%})", share >= least),
        judge(f"{lost} were neither answered nor refused (none)", not lost),
        judge(f"the slowest probe took {slowest:.2f} s (at most 1)", slowest <= 1),
        judge(f"memory grew by {growth:.0f} MiB (at most 200)", growth <= 200),
        judge(f"{lag * 1000:+.0f} ms of latency 2 s later (at most 10)", lag <= 0.01),
    ]
    if shape.neighbour:
        others = over_runs(min, "neighbour_share")
        met.append(judge(f"{others:.0%} of a quick route succeeded (at least 95%)", others >= 0.95))
    capacity = over_runs(median, "capacity") if shape.least else capacity_of(stack, shape)
    timetable = at_random(0.8 * capacity, SECONDS, seed=1)
    calm = uvloop.run(offer(once_idle(stack).url, shape.path, timetable))
    failed = sum(reply.status != 200 for reply in calm)
    met.append(judge(f"{failed} of {len(calm)} failed at 80% of capacity (none)", not failed))
    if shape.seconds:
        met += recovery.measure(stack, shape, capacity)
    return met


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("--only", choices=[*SHAPES, "bounds"], action="append")
    parser.add_argument("--model", choices=MODELS, action="append", dest="models")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--textbook", action="store_true", help="add a run of the textbook stack")
    options = parser.parse_args()
    parts = options.only or [*SHAPES, "bounds"]
    met: list[bool] = []
    os.sched_setaffinity(0, {LOAD_CORE})
    for model in options.models or MODELS:
        if (framework := MODELS[model]) not in (options.frameworks or FRAMEWORKS):
            continue
        with generate(framework, database="postgres") as bare, seeded_database(bare) as database:
            books = replace(bare, app=f"apps.{framework}_books:app")
            settings = database | ({"WORKER_MODEL": model} if model == "threads" else {})
            for key in (part for part in parts if part in SHAPES and model in SHAPES[part].models):
                shape, service = SHAPES[key], books if key == "query" else bare
                if model == "threads" and not shape.least:  # RELEASE has no threads
                    shape = replace(shape, least=0.6)
                print(f"{model}, {shape.name}")
                if options.textbook and key != "query":
                    with textbook(service, threads=THREADS if model == "threads" else 0) as stack:
                        run_once("textbook", stack, shape)
                with ours(service, settings) as stack:
                    met += assess(service, stack, shape, options.runs)
        if "bounds" in parts and model != "threads":
            print(f"{model}, streams and uploads")
            with generate(framework) as service:
                met += bounds.measure(service)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
