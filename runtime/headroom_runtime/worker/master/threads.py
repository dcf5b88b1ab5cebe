"""A fork copies no thread. This mends the pools that can be mended, and names the other threads."""

import ctypes
import logging
import os
import queue
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

from headroom_runtime.telemetry.heap import instances

log = logging.getLogger("worker")

# An import alone starts these, and nothing waits for them.
CLEANERS = {"jemalloc_bg_thd", "polars-ooc-clea"}
OMP_PAUSE_HARD = 2
NO_POOL = (
    "PRELOAD cannot share a multiprocessing.Pool, as workers would get each other's results; "
    "make it at its first use, or use a ProcessPoolExecutor"
)
LEFT_BEHIND = (
    "under PRELOAD, these threads of the import run only in gunicorn's master: %s. A request that "
    "waits for them will hang. If so, start them after the import, or unset PRELOAD"
)


class Threads:
    def __init__(self, are_greenlets: bool) -> None:
        """Make it after the import. Greenlets are copied, so they need no mending."""
        if any(pool._state == "RUN" for pool in instances("multiprocessing.pool", "Pool")):
            raise RuntimeError(NO_POOL)
        self.process_pools = instances("concurrent.futures.process", "ProcessPoolExecutor")
        self.thread_pools, self.log_listeners = [], []
        if not are_greenlets:
            self.thread_pools = instances("concurrent.futures.thread", "ThreadPoolExecutor")
            self.log_listeners = [
                each
                for each in instances("logging.handlers", "QueueListener")
                if each._thread and isinstance(each.queue, queue.Queue | queue.SimpleQueue)
            ]
        self.at_fork: set[str] = set()
        _end_openmp_threads()

    def before_fork(self) -> None:
        for listener in self.log_listeners:
            listener.stop()  # which empties its queue, so no worker repeats a line
        self.at_fork = _python_threads() | _native_threads()

    def after_fork(self) -> None:
        """In both processes."""
        for listener in self.log_listeners:
            listener.start()

    def renew_pools(self) -> None:
        """In a worker."""
        for pool in self.thread_pools:
            pool._threads, pool._idle_semaphore = set(), threading.Semaphore(0)
            pool._work_queue = queue.SimpleQueue()
        for pool in self.process_pools:
            if not pool._shutdown_thread:  # even an unused one has its pipes
                given = pool._max_workers, pool._mp_context, pool._initializer, pool._initargs
                kind = sys.modules["concurrent.futures.process"].ProcessPoolExecutor
                kind.__init__(pool, *given, max_tasks_per_child=pool._max_tasks_per_child)
        if processes := sys.modules.get("multiprocessing.process"):
            processes._children.clear()  # or this worker's exit would end them

    def warn_of_missing(self) -> None:
        """In a worker, where some libraries have started theirs again."""
        if missing := self.at_fork - _python_threads() - _native_threads():
            log.warning(LEFT_BEHIND, ", ".join(sorted(missing)))


def _end_openmp_threads() -> None:
    """In a fork, GNU's OpenMP would wait for ever for them. Each wheel may bring its own copy."""
    with suppress(OSError):
        mapped = Path("/proc/self/maps").read_text(errors="surrogateescape")
        for path in set(re.findall(r"/.*/libgomp[^/\n]*$", mapped, re.MULTILINE)):
            with suppress(OSError, AttributeError):  # it came with GCC 9
                ctypes.CDLL(path).omp_pause_resource_all(OMP_PAUSE_HARD)


def _python_threads() -> set[str]:
    return {each.name for each in threading.enumerate() if each is not threading.main_thread()}


def _native_threads() -> set[str]:
    """Those that a library has named, such as Polars' pool. Only Linux shows them."""
    names = set()
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            if task.name != str(os.getpid()):
                names.add((task / "comm").read_text(errors="replace").strip())
    # The others have the start of the program's name or, from Python 3.14 on, of a Python thread's.
    usual = [Path(sys.executable).name, *(each.name for each in instances("threading", "Thread"))]
    return {name for name in names - CLEANERS if not any(x.startswith(name) for x in usual)}
