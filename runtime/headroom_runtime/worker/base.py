"""What both kinds of worker add to gunicorn's: a socket and a log channel each, a safe start."""

import gc
import itertools
import logging
import os
import socket
import sys
import time
from typing import Any

from gunicorn.glogging import Logger
from gunicorn.workers.base import Worker

from headroom_runtime import logs
from headroom_runtime.rundir import RunDir

RUN = RunDir.inherited()
PLAN = RUN.plan()
GENERATION = RUN.generation(os.environ["HEADROOM_GENERATION"])


class JsonLogger(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        logs.configure(PLAN.log_level, logging.StreamHandler(sys.stdout))
        # At "info" it narrates each worker's start and stop, which `serve` says once.
        self.error_log.setLevel("DEBUG" if PLAN.log_level == "debug" else "WARNING")
        self.error_log.propagate = True

    def access(self, *_: object) -> None:
        """nginx writes the access log."""


def assign_slot(master: Any, worker: "SlotWorker") -> None:
    taken = {other.slot for other in master.WORKERS.values()}
    worker.slot = next(slot for slot in itertools.count() if slot not in taken)
    gc.freeze()  # or the worker's collector touches, and so copies, all the master's pages


def release_slot(_master: Any, worker: "SlotWorker") -> None:
    if not GENERATION.is_serving(worker.slot):
        GENERATION.boot_failed.touch()
    GENERATION.vacate(worker.slot)


class SlotWorker(Worker):  # type: ignore[misc]
    slot: int
    alive: bool

    def init_process(self) -> None:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(RUN.log_socket))
            os.dup2(channel.fileno(), 1)
            os.dup2(channel.fileno(), 2)
        os.environ["HEADROOM_WORKER"] = f"{self.slot}/{PLAN.workers}"  # to divide a budget by
        if GENERATION.boot_failed.exists():
            time.sleep(1)  # do not spin on an app that cannot start
        try:
            super().init_process()
        except BaseException as error:
            if isinstance(error, SystemExit) and GENERATION.is_serving(self.slot):
                raise
            logs.reclaim()
            GENERATION.boot_error.write_text(f"{type(error).__name__}: {error}", errors="replace")
            self.log.exception("the worker cannot run %s", PLAN.app)
            # gunicorn's own exit status would end the healthy workers too. `serve` decides that.
            sys.exit(1)

    def open_own_socket(self) -> socket.socket:
        """Call once the app has started: this tells nginx and `serve` that the worker is up."""
        logs.reclaim()
        # What was imported lives for good; spare the collector from walking it again and again.
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000)
        staged = GENERATION.path / f"pid{os.getpid()}.sock"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(staged))
        listener.listen(self.cfg.backlog)
        staged.replace(GENERATION.socket(self.slot))
        return listener

    def is_orphan(self) -> bool:
        return bool(self.ppid != os.getppid())

    def drain_deadline(self) -> float:
        """In a shutdown, requests have already had their time while nginx drained."""
        try:
            return float(RUN.draining.read_text())
        except (OSError, ValueError):
            return time.time() + PLAN.graceful_timeout
