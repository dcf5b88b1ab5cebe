"""Who has used the instance's CPUs, for /profile. Only Linux says."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PROC = Path("/proc")
TICK = 1 / os.sysconf("SC_CLK_TCK")
# Below `serve` come supervisord, then the masters of nginx and gunicorn, and then their workers.
MASTERS, WORKERS = 2, 3


class Process(NamedTuple):
    name: str
    parent: int
    own: float
    reaped: float  # by the children that it has waited for


class CpuUse:
    def __init__(self) -> None:
        self.strangers: set[int] = set()  # so that each is read only once

    def read(self) -> dict[str, float]:
        """Seconds so far. "all" and "idle" are of every CPU that the instance may run on."""
        if not (PROC / "stat").exists():
            return {}
        pids = {int(path.name) for path in PROC.iterdir() if path.name.isdigit()}
        processes = {pid: found for pid in pids - self.strangers if (found := _process(pid))}
        used: defaultdict[str, float] = defaultdict(float)
        generation = {os.getpid()}
        for depth in range(len(processes)):
            for pid in generation:
                own, reaped = _kinds(depth, (process := processes.pop(pid)).name)
                used[own] += process.own
                used[reaped] += process.reaped
            if not (generation := {pid for pid, p in processes.items() if p.parent in generation}):
                break
        self.strangers = self.strangers & pids | processes.keys()
        return used | _machine()


def _kinds(depth: int, name: str) -> tuple[str, str]:
    """What a process's own time counts as, and that of its children once they have ended."""
    if name == "nginx" and depth <= WORKERS:
        return "nginx", "nginx"
    if depth >= WORKERS:
        return "workers" if depth == WORKERS else "children", "children"
    return "runtime", "workers" if depth == MASTERS else "runtime"


def _process(pid: int) -> Process | None:
    with suppress(OSError):  # it has just ended
        head, _, tail = (PROC / f"{pid}/stat").read_text(errors="replace").rpartition(")")
        words = tail.split()
        own, reaped = (sum(map(int, words[at : at + 2])) * TICK for at in (11, 13))
        return Process(head.partition("(")[2], int(words[1]), own, reaped)
    return None


def _machine() -> dict[str, float]:
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    lines = map(str.split, (PROC / "stat").read_text().splitlines())
    rows = [[int(word) * TICK for word in words[1:9]] for words in lines if words[0] in ours]
    return {"all": sum(map(sum, rows)), "idle": sum(row[3] + row[4] for row in rows)}
