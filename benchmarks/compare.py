"""Run workloads on both stacks in turn, and judge the medians."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from statistics import median, quantiles

from benchmarks.stacks import FRAMEWORKS, Stack, once_idle
from benchmarks.wrk import WAIT, Result, Workload, run_wrk, warm_up

Starter = Callable[[], AbstractContextManager[Stack]]


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--framework", choices=FRAMEWORKS, action="append", dest="frameworks")
    return parser


@dataclass(frozen=True)
class Summary:
    rate: float
    lowest_rate: float
    highest_rate: float
    p99_ms: float
    max_ms: float
    errors: int
    idle_mb: float

    @classmethod
    def of(cls, runs: Sequence[Result], idle_mb: float) -> "Summary":
        rates = [run.rate for run in runs]
        p99, worst = median(run.p99_ms for run in runs), max(run.max_ms for run in runs)
        errors = sum(run.errors for run in runs)
        return cls(median(rates), min(rates), max(rates), p99, worst, errors, idle_mb)

    def __str__(self) -> str:
        return (
            f"{self.rate:7,.0f} req/s ({self.lowest_rate:,.0f}-{self.highest_rate:,.0f})"
            f"  p99 {self.p99_ms:,.0f} ms  slowest {self.max_ms:,.0f} ms  errors {self.errors}"
        )


def compare(
    stacks: Mapping[str, Starter], workloads: Sequence[Workload], runs: int, seconds: int
) -> dict[tuple[Workload, str], Summary]:
    """The stacks take turns to go first, so that a drift in the machine favours neither."""
    results, memory = defaultdict(list), defaultdict(list)
    for number in range(runs):
        for name in sorted(stacks, reverse=number % 2 == 1):
            print(f"run {number + 1} of {runs}: {name}", file=sys.stderr)
            with stacks[name]() as stack:
                memory[name].append(stack.memory_mb())
                run_wrk(stack.url, workloads[0], 1)  # warm up
                for workload in workloads:
                    once_idle(stack)
                    results[workload, name].append(run_wrk(stack.url, workload, seconds))
    summaries = {
        (w, name): Summary.of(results[w, name], median(memory[name]))
        for w in workloads
        for name in stacks
    }
    for (workload, name), summary in summaries.items():
        print(f"  {workload.name:12} {name:9}{summary}")
    return summaries


@dataclass(frozen=True)
class Ratio:
    low: float
    median: float
    high: float

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f}-{self.high:.2f})"


class Turns(defaultdict[tuple[Workload, str], list[Result]]):
    """For small gaps: the stacks all run at once, and take many short turns under load."""

    @classmethod
    def take(
        cls, stacks: Mapping[str, Starter], workloads: Sequence[Workload], runs: int, seconds: int
    ) -> "Turns":
        turns = cls(list)
        for _ in range(runs):  # started afresh, as one start can be a little faster than the next
            with ExitStack() as cleanup:
                started = {name: cleanup.enter_context(start()) for name, start in stacks.items()}
                for workload in workloads:
                    turns._run(started, workload, seconds)
        return turns

    def _run(self, stacks: Mapping[str, Stack], workload: Workload, seconds: int) -> None:
        turn_time = 3 if workload is WAIT else 0.28  # 2,000 connections take a while to open
        for stack in stacks.values():
            warm_up(stack.url, workload, 1)
        for turn in range(max(round(seconds / turn_time), 2)):
            for name in sorted(stacks, reverse=turn % 2 == 1):
                self[workload, name].append(run_wrk(stacks[name].url, workload, turn_time))
                if workload is WAIT:
                    once_idle(stacks[name])

    def ratio(self, workload: Workload, name: str, baseline: str) -> Ratio:
        """The median and the quartiles, over the turns."""
        pairs = zip(self[workload, name], self[workload, baseline], strict=True)
        return Ratio(*quantiles(one.rate / other.rate for one, other in pairs))

    def errors(self) -> int:
        return sum(result.errors for results in self.values() for result in results)


def judge(claim: str, holds: bool) -> bool:
    print(f"  {'met   ' if holds else 'MISSED'} {claim}", flush=True)
    return holds
