"""What every worker adds to gunicorn's: a socket and a log channel of its own, a safe start."""

import faulthandler
import gc
import itertools
import logging
import os
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from gunicorn.glogging import Logger
from gunicorn.workers.base import Worker

from headroom_runtime import logs
from headroom_runtime.admission.shared_counts import Places
from headroom_runtime.rundir import RunDir
from headroom_runtime.telemetry.costs.profile import Profiler
from headroom_runtime.worker.app import django_routes, hazards
from headroom_runtime.worker.app.warm_up import warm_up
from headroom_runtime.worker.health.exiting import limit_exit
from headroom_runtime.worker.health.recycling import Wear
from headroom_runtime.worker.health.watchdog import StartWatch, Watchdog

if TYPE_CHECKING:  # it opens the worker's metric files
    from headroom_runtime.telemetry.traces.worker import Tracing
    from headroom_runtime.worker.health.reports import Reports

RUN = RunDir.inherited()
PLAN = RUN.plan()
GENERATION = RUN.generation(os.environ["HEADROOM_GENERATION"])
# gunicorn's settings for what our workers leave to nginx, or to `serve`.
WITHOUT_EFFECT = (
    "accesslog access_log_format errorlog loglevel logconfig logconfig_dict logconfig_json syslog "
    "keepalive threads worker_connections pre_request post_request sendfile"
)


class JsonLogger(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        logs.configure(PLAN.log_level, logs.Console(sys.stdout))
        # At "info" it narrates each worker's start and stop, which `serve` says once.
        self.error_log.setLevel("DEBUG" if PLAN.log_level == "debug" else "WARNING")
        self.error_log.propagate = True

    def access(self, *_: object) -> None:
        """nginx writes the access log."""


def places_of(slot: int) -> Places:
    return Places(GENERATION.places, PLAN.workers, slot)


def _skip_breakpoint(*_: object, **__: object) -> None:
    caller = sys._getframe(1)
    message = "skipped breakpoint() at %s:%d, as a worker has no terminal; use `make debug`"
    logging.getLogger("worker").warning(message, caller.f_code.co_filename, caller.f_lineno)


def _allow_stop() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def master_is_ready(master: Any) -> None:
    os.register_at_fork(after_in_parent=_allow_stop)
    GENERATION.reset(PLAN.workers)  # after a crash, the last master's workers are not ours
    for slot in range(PLAN.workers):
        places_of(slot).clear()
    for name in WITHOUT_EFFECT.split():
        setting = master.cfg.settings[name]
        if setting.value != type(setting)().value:
            master.log.warning("gunicorn's %s has no effect here; see docs/settings.md", name)


def assign_slot(master: Any, worker: "SlotWorker") -> None:
    taken = Counter(other.slot for other in master.WORKERS.values())
    worker.slot = next(
        slot
        for slot in itertools.count()
        if taken[slot] < 1 + GENERATION.successor_wanted(slot).is_symlink()
    )
    gc.freeze()  # or the worker's collector touches, and so copies, all the master's pages
    # Until the worker has handlers of its own, its copies of the master's would swallow this.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def release_slot(master: Any, worker: "SlotWorker") -> None:
    if any(other.slot == worker.slot for other in master.WORKERS.values()):
        master.num_workers -= 1  # of a worn worker and its successor, one has gone
    with suppress(FileNotFoundError):  # the folder has been deleted, which `serve` reports
        GENERATION.successor_wanted(worker.slot).unlink(missing_ok=True)
        if not GENERATION.own_socket(worker.pid).exists():
            GENERATION.boot_failed.touch()
        elif GENERATION.is_served_by(worker.slot, worker.pid):
            GENERATION.vacate(worker.slot)
            places_of(worker.slot).clear()
        GENERATION.own_socket(worker.pid).unlink()


class SlotWorker(Worker):  # type: ignore[misc]
    slot: int
    alive: bool
    profiler: Profiler | None = None
    reports: "Reports"
    tracing: "Tracing | None" = None

    def init_process(self) -> None:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(RUN.log_socket))
            os.dup2(channel.fileno(), 1)
            os.dup2(channel.fileno(), 2)
        with Path(os.devnull).open() as nothing:  # on supervisord's pipe, pdb would wait for ever
            os.dup2(nothing.fileno(), 0)
        if not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = _skip_breakpoint
        logs.give_way_to_basic_config()
        os.environ["HEADROOM_WORKER"] = f"{self.slot}/{PLAN.workers}"  # to divide a budget by
        if GENERATION.boot_failed.exists():
            time.sleep(1)  # do not spin on an app that cannot start
        self.start_watch = StartWatch(PLAN.start_timeout, self.locate_start, self._give_up)
        self._expect_silence(PLAN.start_timeout + 1)  # C code can keep that thread from running
        try:
            super().init_process()
        except BaseException as error:
            if isinstance(error, SystemExit) and self.start_watch.started:
                raise
            logs.reclaim()
            self._note_boot_error(f"{type(error).__name__}: {error}")
            self.log.exception("the worker cannot run %s", PLAN.app)
            # gunicorn's own exit status would end the healthy workers too. `serve` decides that.
            sys.exit(1)

    def init_signals(self) -> None:
        super().init_signals()
        _allow_stop()
        faulthandler.enable()  # a segfault, or the master's SIGABRT, then shows where it struck

    def locate_start(self, frame: FrameType) -> traceback.StackSummary:
        return traceback.extract_stack(frame)

    def open_own_socket(self) -> socket.socket:
        """Call once the app has started: this tells nginx and `serve` that the worker is up."""
        logs.reclaim()
        warm_up()
        django_routes.follow()
        if PLAN.traces:
            from headroom_runtime.telemetry.traces.worker import Tracing

            self.tracing = Tracing(PLAN.name, RUN.app_traces, self.trace_requests, self.slot == 0)
        known = hazards.possible(PLAN.worker_model == "gevent", PLAN.workers)
        self.lookout = hazards.Lookout(known if self.slot == 0 else [])  # one line is enough
        self.lookout.look()
        # What was imported lives for good; spare the collector from walking it again and again.
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000)
        self.wear = Wear(GENERATION, self.slot, PLAN.max_worker_memory, self.max_requests)
        if PLAN.measures_costs:
            self.profiler = Profiler(RUN.askers, PLAN, self.wear.memory)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(GENERATION.own_socket(self.pid)))
        listener.listen(self.cfg.backlog)
        self.start_watch.started = True
        GENERATION.boot_failed.unlink(missing_ok=True)
        self.reports.handlers.places = places_of(self.slot)
        GENERATION.occupy(self.slot, self.pid)
        self.watchdog = Watchdog()
        return listener

    def trace_requests(self) -> None:
        self.wsgi.trace()

    def beat(self) -> None:
        """Call several times a second, from the loop."""
        self.tmp.notify()
        self.watchdog.beat()
        self.reports.beat()
        self.lookout.look()
        if self.tracing:
            self.tracing.beat()
        if self.profiler and self.profiler.attend():  # twice a second, if metrics are on
            from headroom_runtime.telemetry.metrics import requests as metrics

            metrics.observe_worker(self.profiler.cpu, self.wear.memory())
            metrics.count_before_timeout(self.reports.handlers.running.values())

    def is_wanted(self, requests: int) -> bool:
        """Call as often as `beat`, until it says no. Then drain."""
        if self.is_orphan() or not GENERATION.is_served_by(self.slot, self.pid):
            self.reports.handlers.places = Places()
            return False
        self.wear.check(requests, self.reports.stuck)
        return True

    def is_orphan(self) -> bool:
        return bool(self.ppid != os.getppid())

    def drain_deadline(self) -> float:
        """In a shutdown, requests have already had their time while nginx drained."""
        try:
            return RUN.draining.stat().st_mtime
        except OSError:
            return time.time() + PLAN.graceful_timeout

    def prepare_to_exit(self, deadline: float) -> None:
        self.watchdog.stand_down()
        if self.profiler:
            self.profiler.stop()
        self._expect_silence(PLAN.gunicorn_stop_time)
        if self.tracing:
            self.tracing.flush()
        limit_exit(deadline)

    def _expect_silence(self, seconds: float) -> None:
        """Date the heartbeat so that the master ends this worker after that long, and no sooner."""
        beat = time.monotonic() + seconds - self.cfg.timeout
        os.utime(self.tmp.fileno(), (beat, beat))

    def _note_boot_error(self, cause: str) -> None:
        with suppress(OSError):  # it is in the log too
            GENERATION.boot_error.write_text(cause, errors="replace")

    def _give_up(self, cause: str) -> None:
        self._note_boot_error(cause)
        os._exit(1)
