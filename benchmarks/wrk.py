"""Closed-loop load from wrk, with every reply checked."""

import json
import math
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


HELLO = Workload("small reply", "/hello", 64)
WAIT = Workload("100 ms wait", "/wait", 2000)


@dataclass(frozen=True)
class Result:
    replies: int  # right ones, as is the rate
    rate: float
    p50_ms: float
    p99_ms: float
    max_ms: float
    unanswered: int  # connections that got not one byte in the whole run
    faults: dict[str, int]  # socket errors, replies later than 5 s, and wrong replies, by kind

    @property
    def errors(self) -> int:
        return sum(self.faults.values())


def run_wrk(url: str, workload: Workload, seconds: float) -> Result:
    command = _command(url, workload, math.ceil(seconds))
    if seconds % 1:  # wrk itself counts in whole seconds, but reports when it is interrupted
        command[:0] = ["timeout", "--foreground", "--preserve-status", "-sINT", str(seconds)]
    output = subprocess.check_output(command, text=True)
    return Result(**json.loads(output.splitlines()[-1]))


def warm_up(url: str, workload: Workload, seconds: float) -> None:
    # wrk itself counts in whole seconds.
    command = [
        "timeout",
        "--foreground",
        str(seconds),
        *_command(url, workload, math.ceil(seconds)),
    ]
    subprocess.run(command, stdout=subprocess.DEVNULL)


def _command(url: str, workload: Workload, seconds: int) -> list[str]:
    command = ["env", f"CONNECTIONS={workload.connections}"]  # wrk does not tell its script
    command += ["wrk", "-t1", f"-c{workload.connections}", f"-d{seconds}s", "--timeout=5s"]
    command += ["-s", str(Path(__file__).with_suffix(".lua")), url + workload.path]
    command += ["--", workload.expect, *([workload.post] if workload.post else [])]
    return pinned(LOAD_CORE, *command)
