"""Ours on the newest Python, beside ours on the oldest. Both are conda-forge's optimised builds."""

import os
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from benchmarks.compare import Turns, judge
from benchmarks.shootout.install import CACHE, find_python, program_version
from benchmarks.stacks import ROOT, generate, ours
from benchmarks.wrk import HELLO, WAIT


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    if not (newest := ROOT / ".tools/newest/bin/python").exists():
        raise SystemExit("the newest Python is missing; run scripts/install-conda-tools.sh")
    with ExitStack() as cleanup:
        stacks = {}
        for name, python in (("oldest", find_python("3.11", CACHE)), ("newest", newest)):
            with patch.dict(os.environ, UV_PYTHON=str(python)):
                stacks[name] = partial(ours, cleanup.enter_context(generate(framework)))
        turns = Turns.take(stacks, [HELLO, WAIT], runs, seconds)
    for workload in (HELLO, WAIT):
        ratio, version = turns.ratio(workload, "newest", "oldest"), program_version(f"{newest} -V")
        print(f"  {workload.name}: Python {version} gives {ratio} times the req/s of 3.11")
    return [judge(f"{turns.errors()} errors (none)", not turns.errors())]
