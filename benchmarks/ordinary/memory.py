"""The memory that the kernel cannot take back, which is what reaches a container's limit."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.stacks import Stack

# Not the pages of files: their share depends on what else on the machine has mapped them.
NOT_FROM_FILES = re.compile(r"^Pss_(?:Anon|Shmem): +(\d+) kB", re.MULTILINE)


def gunicorn_of(stack: Stack) -> list[psutil.Process]:
    """The master, and then its workers."""
    master = next(p for p in stack.processes() if "gunicorn" in " ".join(p.cmdline()[:4]))
    return [master, *master.children()]


def mib_of(processes: Iterable[psutil.Process]) -> float:
    """A page that several processes share is counted once."""
    total = 0
    for process in processes:
        with suppress(OSError):  # it has ended
            text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += sum(map(int, NOT_FROM_FILES.findall(text)))
    return total / 1024


class Peaks:
    def __init__(self, stack: Stack) -> None:
        self._gunicorn = gunicorn_of(stack)
        self._others = [p for p in stack.processes() if p not in self._gunicorn]
        self._fixed = mib_of(self._others)
        self.workers = self.instance = 0.0

    def sample(self) -> None:
        workers = mib_of(self._gunicorn)
        self.workers = max(self.workers, workers)
        self.instance = max(self.instance, workers + mib_of(self._others))

    @property
    def without_fixed_cost(self) -> float:
        """The instance, less what nginx, `serve` and supervisor held before the load."""
        return self.instance - self._fixed
