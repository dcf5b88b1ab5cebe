"""Closed-loop load from wrk, with every reply checked."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.stacks import LOAD_CORE, pinned


@dataclass(frozen=True)
class Workload:
    name: str
    path: str
    connections: int
    expect: str = "Hello, World!"
    post: str | None = None


@dataclass(frozen=True)
class Result:
    rate: float
    p99_ms: float
    max_ms: float
    errors: int  # wrong replies, socket errors, and replies later than 5 s


def run_wrk(url: str, workload: Workload, seconds: int) -> Result:
    command = ["wrk", "-t1", f"-c{workload.connections}", f"-d{seconds}s", "--timeout=5s"]
    command += ["-s", str(Path(__file__).with_suffix(".lua")), url + workload.path]
    command += ["--", workload.expect, *([workload.post] if workload.post else [])]
    output = subprocess.check_output(pinned(LOAD_CORE, *command), text=True)
    return Result(**json.loads(output.splitlines()[-1]))
