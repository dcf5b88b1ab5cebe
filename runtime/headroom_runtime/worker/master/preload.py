"""PRELOAD: what the master's import leaves behind, and how each worker makes that its own."""

import logging
import os
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import time
from typing import Any

from headroom_runtime.config.parsers import join_endpoint
from headroom_runtime.rundir import RunDir
from headroom_runtime.telemetry import heap
from headroom_runtime.telemetry.metrics.cells import ImportedGauges
from headroom_runtime.worker.health.exiting import limit_exit
from headroom_runtime.worker.master import descriptors
from headroom_runtime.worker.master.seeds import Seeds
from headroom_runtime.worker.master.threads import Threads

log = logging.getLogger("worker")

# gunicorn resets these in a worker, but leaves them to the app.
APPS_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
HANGS_UP = (
    "the import left a connection open to %s. Under PRELOAD each worker finds it closed, and must "
    "open its own, as a pool does by itself"
)


class Preloaded:
    state: Any  # the hooks that came before the import hold this one, so each worker keeps it

    def __init__(self, run: RunDir) -> None:
        self.run, self.seeds, self.is_forking = run, Seeds(), False

    @contextmanager
    def importing(self) -> Iterator[None]:
        # Before the handlers of the app's libraries, which may use a connection.
        os.register_at_fork(after_in_child=self._detach)
        masters = _handlers()
        with self.seeds.noting_unseeded():
            yield
        self.handlers = {number: x for number, x in _handlers().items() if x != masters[number]}
        self.threads = Threads(are_greenlets=self.run.plan().worker_model == "gevent")
        self.pools = heap.instances("headroom_runtime.postgres.pool", "BasePool")
        self.engines, self.gauges = descriptors.pooled_engines(), ImportedGauges()
        self.temporary = _take_over_temporary_files()
        descriptors.close_databases(self.engines)
        heap.freeze()
        if peers := descriptors.connections(self.run.log_socket).values():
            names = {join_endpoint(*x[:2]) if isinstance(x, tuple) else str(x) for x in peers}
            log.info(HANGS_UP, ", ".join(sorted(names)))

    def follow(self, master: Any, stop_deadline: Callable[[], float | None]) -> None:
        spawn_worker, halt = master.spawn_worker, master.halt
        graceful_timeout = self.run.plan().graceful_timeout

        def spawn() -> None:
            self.threads.before_fork()
            if not self.threads.at_fork:
                self.gauges.leave_to_workers()
            self.is_forking = True
            spawn_worker()  # only the master comes back
            self.is_forking = False
            self.threads.after_fork()

        def halt_and_leave(reason: str | None = None, exit_status: int = 0) -> None:
            deadline = stop_deadline() or time() + graceful_timeout
            try:
                halt(reason, exit_status)
            finally:
                for path in self.temporary:
                    shutil.rmtree(path, True) if path.is_dir() else path.unlink(missing_ok=True)
                if not self.threads.at_fork:
                    os._exit(exit_status)  # the app's `atexit` code would act on stale data here
                limit_exit(deadline)

        master.spawn_worker, master.halt = spawn, halt_and_leave

    def _detach(self) -> None:
        if self.is_forking:
            self.is_forking = False
            descriptors.hang_up(self.run.log_socket)
            descriptors.reopen_files()
            for engine in self.engines:  # the master's threads may have connected since
                engine.dispose(close=False)

    def restore_handlers(self) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def enter_worker(self, is_first: bool) -> None:
        self.state.start_measuring()
        self.gauges.restore()
        for pool in self.pools:
            pool.join_worker()
        self.seeds.renew()
        self.threads.renew_pools()
        if is_first:
            self.threads.warn_of_missing()
        self.threads.after_fork()


def _handlers() -> dict[int, Any]:
    return {number: signal.getsignal(number) for number in APPS_SIGNALS}


def _take_over_temporary_files() -> list[Path]:
    """The first worker to exit would delete them under the others."""
    folders = heap.instances("tempfile", "TemporaryDirectory")
    files = [x for x in heap.instances("tempfile", "_TemporaryFileCloser") if x.delete]
    for file in files:
        file.delete = False
    return [Path(x.name) for x in files] + [Path(x.name) for x in folders if x._finalizer.detach()]
