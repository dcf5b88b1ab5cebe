"""Measure the contenders. The results go under build/; `make shootout-page` publishes them."""

import argparse
import os
import platform
import random
import re
import resource
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import psutil

from benchmarks.shootout.contenders import CONTENDERS
from benchmarks.shootout.entries import Contender
from benchmarks.shootout.install import CACHE, program_version
from benchmarks.shootout.plan import Choices, plan
from benchmarks.shootout.results import Record, Results
from benchmarks.shootout.run import estimate, run, unmeasured
from benchmarks.shootout.workloads import JOBS
from benchmarks.stacks import ROOT, prepare_machine


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shootout", description=__doc__)
    add = parser.add_argument
    add("--contender", action="append", dest="contenders", metavar="PATTERN", help="as in 'ours-*'")
    add("--workload", action="append", dest="workloads", metavar="PATTERN", help=", ".join(JOBS))
    add("--everything", action="store_true", default=None, help="every workload, in both groups")
    add("--rounds", type=positive, help="3 by default")
    add("--seconds", type=positive, help="of every cell, in place of 1 to 5")
    add("--seed", type=int, help="of the order; random by default")
    add("--output", type=Path, metavar="FILE", help="a new one; named for the time by default")
    add("--resume", type=Path, metavar="FILE", help="measure the cells that it lacks")
    add("--again", action="store_true", help="with --resume: measure again those it has, too")
    add("--list", action="store_true", help="show the plan and its length, and measure nothing")
    options = parser.parse_args(arguments)
    if options.resume and (options.output or options.seconds or options.seed is not None):
        parser.error("a resumed run keeps its own --output, --seconds and --seed")
    if options.again and not options.resume:
        parser.error("--again needs --resume")
    if options.output and options.output.exists():
        parser.error(f"{options.output} exists; choose another, or give it to --resume")
    return options


def describe_machine() -> Record:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "date": str(date.today()),
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.freedesktop_os_release()["PRETTY_NAME"],
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "somaxconn": int(Path("/proc/sys/net/core/somaxconn").read_text()),
        "nginx": program_version("nginx -v"),
        "wrk": program_version("wrk -v"),
    }


def main(
    arguments: Sequence[str], contenders: Sequence[Contender] = CONTENDERS, cache: Path = CACHE
) -> int:
    options = parse(arguments)
    results = Results.read(options.resume) if options.resume else None
    choices = results.choices if results else Choices(seed=random.randrange(10**6))
    given = {name: getattr(options, name) for name in vars(choices)}
    choices = replace(choices, **{name: v for name, v in given.items() if v is not None})
    heats = plan(contenders, choices)
    if not heats:
        raise SystemExit("none of those contenders runs those workloads; try --everything")
    if results and not options.again:
        heats = unmeasured(heats, results)
    if options.list:
        for heat in heats:
            print(heat.round, heat.contender.name, heat.group, *(job.name for job in heat.jobs))
    cells = sum(len(heat.jobs) for heat in heats)
    print(f"{cells} cells, about {estimate(heats, choices) / 60:.0f} minutes once installed")
    if options.list:
        return 0

    prepare_machine()
    if results:
        results.write(results.path)  # drops a line that was cut off
    else:
        path = options.output or ROOT / f"build/shootout/{datetime.now():%Y%m%d-%H%M%S}.jsonl"
        results = Results.begin(path, choices, describe_machine())
    print(f"Saving to {results.path}", flush=True)
    try:
        run(heats, choices, results, cache)
    except KeyboardInterrupt:
        print(f'\nStopped. Go on with: make shootout ARGS="--resume {results.path}"')
        return 130
    left = sum(len(heat.jobs) for heat in unmeasured(heats, results))
    print(f'{left} cells not measured. Draw the page: make shootout-page ARGS="{results.path}"')
    return 1 if left else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main(sys.argv[1:]))
