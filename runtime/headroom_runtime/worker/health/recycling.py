"""Have a worker replaced once it has worn out. One goes at a time, and its successor starts first.

The worker asks gunicorn's master for one more. base.py gives that one the same slot, and the old
worker drains when it finds that the slot's socket is no longer its own.
"""

import fcntl
import logging
import os
import resource
import signal
from math import inf
from pathlib import Path
from time import monotonic

from headroom_runtime.rundir import Generation

log = logging.getLogger("worker")

PAUSE_AFTER_FAILURE = 30.0
LONGEST_WITHOUT_DESCRIPTORS = 2.0
ROOM_TO_GROW = 1.25


class Recycler:
    def __init__(
        self, generation: Generation, slot: int, max_memory: int | None, max_requests: int
    ) -> None:
        self.wanted, self.max_requests = generation.successor_wanted(slot), max_requests
        # Opened now, as the trouble may be that nothing can be opened.
        self.lock = generation.replacing_lock.open("w")
        statm = Path("/proc/self/statm")
        self.statm = statm.open("rb") if statm.exists() else None
        self.max_memory = max_memory or inf
        if max_memory and (fresh := self.memory()) > max_memory:
            self.max_memory = (
                fresh * ROOM_TO_GROW
            )  # or each successor would be replaced in its turn
            log.warning(
                "MAX_WORKER_MEMORY is %.0f MiB, but a new worker already takes %.0f MiB; raise it. "
                "Until then this worker is replaced at %.0f MiB",
                *(size / 2**20 for size in (max_memory, fresh, self.max_memory)),
            )
        self.asked, self.not_before, self.had_descriptor = False, 0.0, monotonic()

    def check(self, requests: int, stuck: str | None = None) -> None:
        if self.asked:
            if not self.wanted.is_symlink():
                log.error("this worker's successor did not start (see above), so it keeps serving")
                fcntl.lockf(self.lock, fcntl.LOCK_UN)
                self.asked, self.not_before = False, monotonic() + PAUSE_AFTER_FAILURE
        elif (reason := stuck or self._reason(requests)) and monotonic() > self.not_before:
            try:  # unlike `flock`, this lock does not pass to a forked child
                fcntl.lockf(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.wanted.symlink_to(str(os.getpid()))  # needs no descriptor and no disk block
            except OSError:
                return
            level = logging.INFO if requests >= self.max_requests else logging.WARNING
            log.log(level, "replacing worker %d: %s", os.getpid(), reason)
            self.asked = True
            os.kill(os.getppid(), signal.SIGTTIN)

    def _reason(self, requests: int) -> str | None:
        if requests >= self.max_requests:
            return f"it has run {requests} requests, and max_requests is {self.max_requests}"
        if self.max_memory < inf and (memory := self.memory()) > self.max_memory:
            return f"it takes {memory / 2**20:.0f} MiB, which is above MAX_WORKER_MEMORY"
        try:
            Path(os.devnull).open("rb", 0).close()
            self.had_descriptor = monotonic()
        except OSError:
            if monotonic() - self.had_descriptor > LONGEST_WITHOUT_DESCRIPTORS:
                return "it has no file descriptors left; the app may be leaking files or sockets"
        return None

    def memory(self) -> int:
        """Resident bytes. macOS has no /proc, and gives the peak."""
        if not self.statm:
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return int(os.pread(self.statm.fileno(), 99, 0).split()[1]) * resource.getpagesize()
