"""The working tree beside the last release. The gap is small, so they take many short turns."""

from functools import partial

from benchmarks.compare import Turns, judge
from benchmarks.database import seeded_database
from benchmarks.stacks import RELEASE, generate, ours, released_template
from benchmarks.wrk import HELLO, WAIT

LEAST_RATIO = 0.95


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    met = []
    with (
        released_template() as template,
        generate(framework, database="postgres") as new,
        generate(framework, template, database="postgres") as old,
        seeded_database(new) as settings,
    ):
        stacks = {"ours": partial(ours, new, settings), RELEASE: partial(ours, old, settings)}
        for workload in (HELLO, WAIT):
            ratio = Turns.take(stacks, [workload], runs, seconds).ratio(workload, "ours", RELEASE)
            claim = (
                f"{workload.name}: {ratio} times the req/s of {RELEASE} (at least {LEAST_RATIO})"
            )
            met.append(judge(claim, ratio.median >= LEAST_RATIO))
    return met
