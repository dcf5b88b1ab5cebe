"""Notes when each run was, and how much CPU a database on this machine took meanwhile."""

import time
from contextlib import suppress

import psutil

from headroom.analysis.database.facts import Use

_LOOK_EVERY = 1.0


class Meter:
    """A watcher of runs. `use` is that of the latest, without its warm-up."""

    def __init__(self, server: int | None, warmup: float) -> None:
        self._server, self._warmup = server, warmup
        self.use, self._ledger = Use(), object()
        self._first_cpu = self._looked = 0.0

    def __call__(self, elapsed: float, ledger: object) -> None:
        now = time.time()
        if elapsed < self._warmup:
            return
        if ledger is not self._ledger:
            self.use, self._ledger, self._looked = Use(now), ledger, now
            self._first_cpu = self._cpu_time() or 0.0
        self.use.until = now
        if now >= self._looked + _LOOK_EVERY:
            self._looked = now
            if (cpu_time := self._cpu_time()) is not None:
                self.use.cpus = (cpu_time - self._first_cpu) / (now - self.use.since)

    def _cpu_time(self) -> float | None:
        """The server's count includes those of its processes that have ended."""
        if self._server:
            with suppress(psutil.Error):
                server = psutil.Process(self._server)
                cpus = server.cpu_affinity() if psutil.LINUX else None
                self.use.cpus_allowed = len(cpus) if cpus else psutil.cpu_count() or 1
                return sum(sum(each.cpu_times()[:4]) for each in (server, *server.children()))
        return None
