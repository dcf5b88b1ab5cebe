"""The working tree beside the last release. The gap is small, so they take many short turns."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles

from benchmarks.compare import judge
from benchmarks.database import ROUTES, seeded_database
from benchmarks.stacks import RELEASE, ROOT, Service, generate, once_idle, ours
from benchmarks.wrk import HELLO, WAIT, Workload, run_wrk, warm_up

LEAST_RATIO = 0.95


@contextmanager
def released_template() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def take_turns(
    services: Sequence[Service], workload: Workload, seconds: int, settings: Mapping[str, str]
) -> list[float]:
    """The first service's rate over the second's, for each pair of turns."""
    turn_time = 3 if workload is WAIT else 0.28  # opening 2,000 connections takes part of a second
    with ours(services[0], settings) as new, ours(services[1], settings) as old:
        for stack in (new, old):
            warm_up(stack.url, workload, 1)
        ratios = []
        for turn in range(max(round(seconds / turn_time), 2)):
            rates = {}
            for stack in (new, old) if turn % 2 else (old, new):
                rates[stack.url] = run_wrk(stack.url, workload, turn_time).rate
                if workload is WAIT:
                    once_idle(stack)
            ratios.append(rates[new.url] / rates[old.url])
    return ratios


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    met = []
    with (
        released_template() as template,
        generate(framework, database="postgres") as new,
        generate(framework, template, database="postgres") as old,
        seeded_database(new) as settings,
    ):
        with_books = [replace(each, app=f"apps.{framework}_books:app") for each in (new, old)]
        for workload in (HELLO, WAIT, ROUTES[0]):
            services = with_books if workload in ROUTES else [new, old]
            # Started afresh for each run, as one start can be a little faster than the next.
            turns = [take_turns(services, workload, seconds, settings) for _ in range(runs)]
            ratios = [ratio for run in turns for ratio in run]
            ratio, (low, _, high) = median(ratios), quantiles(ratios)
            claim = f"{workload.name}: {ratio:.2f} times the req/s of {RELEASE}, "
            claim += f"quartiles {low:.2f} and {high:.2f} (at least {LEAST_RATIO})"
            met.append(judge(claim, ratio >= LEAST_RATIO))
    return met
