"""Runs kubectl and docker."""

import contextlib
import subprocess
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO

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


class Coprocess(subprocess.Popen[bytes]):
    """A program in a replica. It must end with its input, since a kill would not reach it."""

    stdin: IO[bytes]
    stdout: IO[bytes]

    def __init__(self, command: Sequence[str], bufsize: int = -1) -> None:
        super().__init__(
            command, bufsize, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
        )

    def end(self) -> None:
        self.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(2)
        self.kill()
        self.wait()


def complaint(done: subprocess.CompletedProcess[str]) -> CannotRun:
    # kubectl logs each of its retries before it sums up.
    last_line = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    return CannotRun(f"{Path(done.args[0]).name}: {last_line}")
