"""What gunicorn is told, and what each worker adds to gunicorn's: a slot and a safe start.

gunicorn's master imports this, so it imports no library that gevent must patch first.
"""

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
from typing import Any, ClassVar, NoReturn

from gunicorn.glogging import Logger
from gunicorn.workers.base import Worker

from headroom_runtime import logs
from headroom_runtime.admission.limits import SharedCounts
from headroom_runtime.project import with_dotenv
from headroom_runtime.rundir import Generation, RunDir
from headroom_runtime.telemetry.unpatched import unpatched
from headroom_runtime.worker.app.warm_up import warm_up
from headroom_runtime.worker.health.exiting import cancel_alarm_at_exit
from headroom_runtime.worker.health.watchdog import Watchdog
from headroom_runtime.worker.master.first_start import FirstStart
from headroom_runtime.worker.master.heartbeats import allow_for_freezes

WORKER_MODULES = {"gevent": "gevent_worker", "threads": "thread_worker", None: "uvicorn_worker"}
# gunicorn's settings for what our workers leave to nginx, or to `serve`.
WITHOUT_EFFECT = (
    "accesslog access_log_format errorlog loglevel logconfig logconfig_dict logconfig_json syslog "
    "keepalive threads worker_connections pre_request post_request sendfile"
)
DEATHS = ("Worker (pid:%s) was sent", "Worker (pid:%s) exited with code")


def gunicorn_settings() -> dict[str, Any]:
    # Read here, so that SIGHUP brings the app new settings along with new code.
    os.environ.update(with_dotenv(Path.cwd(), os.environ))
    run = RunDir.inherited()
    plan = run.plan()
    return {
        "wsgi_app": plan.app,
        "workers": plan.workers,
        "worker_class": f"{__package__}.{WORKER_MODULES[plan.worker_model]}.Worker",
        "logger_class": JsonLogger,
        "bind": f"unix:{_generation().shared_socket}",
        # A full backlog is a 502, so it is above what MAX_IN_FLIGHT lets reach one worker.
        "backlog": max(plan.max_in_flight, 2048),
        "timeout": plan.worker_timeout,
        "graceful_timeout": plan.gunicorn_stop_time,
        # The heartbeat touches a file, which can stall on a disk.
        "worker_tmp_dir": "/dev/shm" if os.access("/dev/shm", os.W_OK) else str(run.path),
        "pre_fork": assign_slot,
        "child_exit": release_slot,
        "when_ready": master_is_ready,
    }


def __getattr__(name: str) -> Any:
    """What a service's own copy of gunicorn.conf.py may read."""
    if name not in ("RUN", "PLAN", "GENERATION"):
        raise AttributeError(name)
    run = RunDir.inherited()
    return {"RUN": run, "PLAN": run.plan(), "GENERATION": _generation()}[name]


def _generation() -> Generation:
    return RunDir.inherited().generation(os.environ["HEADROOM_GENERATION"])


class JsonLogger(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        level, log = RunDir.inherited().plan().log_level, logging.getLogger("gunicorn.error")
        logs.configure(level, logs.Console(sys.stdout))
        # At "info" it narrates each worker's start and stop, which `serve` says once.
        log.setLevel("DEBUG" if level == "debug" else "WARNING")
        log.propagate = True
        log.addFilter(_note_death)
        # gunicorn is about to act on this, and its own way is not safe. No other hook comes sooner.
        self.asks_for_preload = cfg.preload_app
        cfg.set("preload_app", False)


def _note_death(record: logging.LogRecord) -> bool:
    """gunicorn tells no hook how a worker ended."""
    if str(record.msg).startswith(DEATHS) and isinstance(record.args, tuple):
        how = record.args[1]
        with suppress(OSError), RunDir.inherited().deaths.open("a") as deaths:
            print(f"exit status {how}" if isinstance(how, int) else how, file=deaths)
    return True


def _skip_breakpoint(*_: object, **__: object) -> None:
    caller = traceback.extract_stack(limit=2)[0]
    message = "skipped breakpoint() at %s:%d, as a worker has no terminal; use `make debug`"
    logging.getLogger("worker").warning(message, caller.filename, caller.lineno)


def _allow_stop() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def master_is_ready(master: Any) -> None:
    os.register_at_fork(after_in_parent=_allow_stop)
    generation, plan = _generation(), RunDir.inherited().plan()
    generation.reset(plan.workers)  # after a crash, the last master's workers are not ours
    for slot in range(plan.workers):
        SharedCounts(generation.counts, slot).clear()
    for name in WITHOUT_EFFECT.split():
        setting = master.cfg.settings[name]
        if setting.value != type(setting)().value:
            master.log.warning("gunicorn's %s has no effect here; see docs/settings.md", name)
    if plan.preload or master.log.asks_for_preload:
        given = master.app, master.timeout, master.cfg, master.log
        importer = master.worker_class(0, master.pid, [], *given)
        importer.slot, importer.generation = 0, generation
        importer.preload(master)
    allow_for_freezes(master)
    FirstStart(master, generation)


def assign_slot(master: Any, worker: "SlotWorker") -> None:
    taken = Counter(other.slot for other in master.WORKERS.values())
    worker.generation = generation = _generation()
    worker.slot = next(
        slot
        for slot in itertools.count()
        if taken[slot] < 1 + generation.successor_wanted(slot).is_symlink()
    )
    gc.freeze()  # or the worker's collector touches, and so copies, all the master's pages
    # Until the worker has handlers of its own, its copies of the master's would swallow this.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def release_slot(master: Any, worker: "SlotWorker") -> None:
    generation = worker.generation
    if any(other.slot == worker.slot for other in master.WORKERS.values()):
        master.num_workers -= 1  # of a worn worker and its successor, one has gone
    with suppress(FileNotFoundError):  # the folder has been deleted, which `serve` reports
        generation.successor_wanted(worker.slot).unlink(missing_ok=True)
        if not generation.own_socket(worker.pid).exists():
            worker.failed_to_start = True
            if not worker.is_in_a_round:
                generation.boot_failed.touch()
        elif generation.is_served_by(worker.slot, worker.pid):
            generation.vacate(worker.slot)
            SharedCounts(generation.counts, worker.slot).clear()
        generation.own_socket(worker.pid).unlink()


class SlotWorker(Worker):  # type: ignore[misc]
    slot: int
    generation: Generation
    server: Any = None  # see server.py; a subclass makes it in `load_wsgi`
    is_in_a_round = failed_to_start = False  # see master/first_start.py
    preloaded: ClassVar[Any] = None  # see master/preload.py

    def init_process(self) -> None:
        self._prepare_process()
        if self.generation.boot_failed.exists():
            time.sleep(1)  # do not spin on an app that cannot start
        self.watchdog = Watchdog(self.plan.start_timeout, self.locate_start, self._give_up)
        self.expect_silence(self.plan.start_timeout + 1)  # C code can keep that thread from running
        try:
            if self.preloaded:
                self.preloaded.enter_worker(is_first=self.age == 1)
            super().init_process()
        except BaseException as error:
            if isinstance(error, SystemExit) and self.watchdog.has_started:
                raise
            # gunicorn's own exit status would end the healthy workers too. `serve` decides that.
            self._note_boot_error(self._report(error))
            sys.exit(1)

    def preload(self, master: Any) -> None:
        """In the master, on a worker that never runs, so that the app is imported as in any."""
        from headroom_runtime.worker.master.preload import Preloaded  # once gevent has patched

        self._prepare_process()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        faulthandler.enable()
        faulthandler.register(signal.SIGWINCH)  # `serve` asks where C code hangs
        watchdog = Watchdog(self.plan.start_timeout, self.locate_start, self._fail_preload)
        preloaded = Preloaded(self.run_dir)
        try:
            with preloaded.importing():
                self.load_wsgi()
                preloaded.state, self.server = self.server.state, None
                logs.reclaim()
                warm_up()
        except BaseException as error:
            watchdog.stop()
            self._fail_preload(self._report(error))
        watchdog.stop()
        self.tmp.close()
        faulthandler.unregister(signal.SIGWINCH)
        master.init_signals()  # the app may have set handlers of its own
        preloaded.follow(master, self.stop_deadline)
        SlotWorker.preloaded = preloaded

    def _prepare_process(self) -> None:
        self.run_dir = RunDir.inherited()
        plan = self.plan = self.run_dir.plan()
        self._redirect_standard_streams()
        if not self.preloaded:
            logs.give_way_to_basic_config()
            cancel_alarm_at_exit()
        # For the app's pools and clients, which divide a budget by these.
        os.environ["HEADROOM_WORKER"] = f"{self.slot}/{plan.workers}"
        if plan.worker_model != "gevent":
            os.environ["HEADROOM_THREADS"] = str(plan.app_threads)

    def _redirect_standard_streams(self) -> None:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(self.run_dir.log_socket))
            os.dup2(channel.fileno(), 1)
            os.dup2(channel.fileno(), 2)
        os.set_blocking(1, True)  # a socket is not, once gevent has patched
        with Path(os.devnull).open() as nothing:  # on supervisord's pipe, pdb would wait for ever
            os.dup2(nothing.fileno(), 0)
        if not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = _skip_breakpoint

    def init_signals(self) -> None:
        super().init_signals()
        if self.preloaded:
            self.preloaded.restore_handlers()
        _allow_stop()
        faulthandler.enable()  # a segfault, or the master's SIGABRT, then shows where it struck

    def locate_start(self, frame: FrameType) -> traceback.StackSummary:
        return traceback.extract_stack(frame)

    def run(self) -> None:
        self.server.run()

    def take_slot(self) -> list[socket.socket]:
        """Gives the sockets to accept from: the shared one, and the slot's own."""
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self.generation.own_socket(self.pid)))
        listener.listen(self.cfg.backlog)
        self.watchdog.has_started = True
        self.generation.boot_failed.unlink(missing_ok=True)
        self.generation.occupy(self.slot, self.pid)
        return [*self.sockets, listener]

    def has_slot(self) -> bool:
        return self.ppid == os.getppid() and self.generation.is_served_by(self.slot, self.pid)

    def stop_deadline(self) -> float | None:
        """When requests must end, if `serve` is stopping. nginx drains before a worker is told."""
        try:
            return self.run_dir.draining.stat().st_mtime
        except OSError:
            return None

    def beat(self) -> None:
        Worker.notify(self)  # gevent's own would end an orphan without a drain
        self.watchdog.beat()

    def expect_silence(self, seconds: float) -> None:
        """Date the heartbeat so that the master ends this worker after that long, and no sooner."""
        beat = time.monotonic() + seconds - self.cfg.timeout
        os.utime(self.tmp.fileno(), (beat, beat))

    def _report(self, error: BaseException) -> str:
        logs.reclaim()
        self.log.exception("the worker cannot run %s", self.plan.app)
        return f"{type(error).__name__}: {error}"

    def _note_boot_error(self, cause: str) -> None:
        with suppress(OSError):  # it is in the log too
            self.generation.boot_error.write_text(cause, errors="replace")

    def _give_up(self, cause: str) -> None:
        self._note_boot_error(cause)
        os._exit(1)

    def _fail_preload(self, cause: str) -> NoReturn:
        """`serve` ends this master. If it exited, supervisor would start it again."""
        self._note_boot_error(cause)
        self.generation.boot_failed.touch()
        while True:
            unpatched("time.sleep")(60)
