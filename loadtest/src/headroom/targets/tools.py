"""Runs kubectl and docker."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from headroom.errors import CannotRun


def attempt(
    command: Sequence[str], stdin: str = "", timeout: float = 60
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            start_new_session=True,  # Ctrl-C must not cut short a change, or its undoing
        )
    except FileNotFoundError:
        raise CannotRun(f"{command[0]} is not on the PATH; install it") from None
    except subprocess.TimeoutExpired:
        raise CannotRun(f"{command[0]} did not finish in {timeout:g} s") from None


def run(command: Sequence[str], stdin: str = "", timeout: float = 60) -> str:
    done = attempt(command, stdin, timeout)
    if done.returncode:
        raise complaint(done)
    return done.stdout


def complaint(done: subprocess.CompletedProcess[str]) -> CannotRun:
    # kubectl logs each of its retries before it sums up.
    last_line = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    return CannotRun(f"{Path(done.args[0]).name}: {last_line}")
