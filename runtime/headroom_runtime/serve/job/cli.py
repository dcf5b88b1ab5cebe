"""Run one function with the service's settings and logs: `job shop.jobs:send_reminders`.

Further words are its arguments. On SIGTERM it is interrupted, so that `finally` and `with` clean
up. If it has a parameter named `stop`, that event is set instead. Either way it has
GRACEFUL_TIMEOUT to end.
"""

import argparse
import asyncio
import inspect
import logging
import multiprocessing
import os
import pkgutil
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from importlib import import_module
from types import FrameType
from typing import Any

from headroom_runtime import logs
from headroom_runtime.config import native_threads
from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from headroom_runtime.plan import share_of_cpus
from headroom_runtime.project import Project, find_project, with_dotenv
from headroom_runtime.serve.job.background import Background
from headroom_runtime.serve.startup import cpus
from headroom_runtime.serve.version import version
from headroom_runtime.telemetry.traces import switch
from headroom_runtime.worker.app import forks

log = logging.getLogger("job")

FAILED, NOT_CALLED, INTERRUPTED = 1, 2, 128 + signal.SIGTERM
PYTHONS_HANDLERS: dict[int, Any] = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
    signal.SIGALRM: signal.SIG_DFL,
}


class TextFormatter(logs.JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return logs.text_line(super().format(record))


class Stop:
    """What SIGTERM and Ctrl-C do. A second one ends the job at once."""

    def __init__(self, graceful_timeout: float) -> None:
        self.graceful_timeout = graceful_timeout
        self.ask: Callable[[], object] = self._interrupt
        self.was_asked = self.has_interrupted = False
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGINT, self._on_signal)
        forks.in_each_child(self._restore_handlers)

    def _interrupt(self) -> None:
        self.has_interrupted = True
        raise SystemExit(INTERRUPTED)  # `except Exception` does not catch it

    def _restore_handlers(self) -> None:
        """multiprocessing ends its children with SIGTERM, and would wait for ever on ours."""
        for number, handler in PYTHONS_HANDLERS.items():
            if signal.getsignal(number) in (self._on_signal, self._cut_off):
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.was_asked:
            self._cut_off(number, frame)
        self.was_asked = True
        signal.signal(signal.SIGALRM, self._cut_off)
        signal.setitimer(signal.ITIMER_REAL, max(self.graceful_timeout, 0.1))
        self.ask()

    def _cut_off(self, _number: int, frame: FrameType | None) -> None:
        try:
            threads = [each.name for each in threading.enumerate() if not each.daemon]
            extra = {"threads": threads, "stack": "".join(traceback.format_stack(frame))}
            for child in multiprocessing.active_children():
                child.kill()
            log.error("it did not stop in time; cutting it off", extra=extra)
        finally:
            os._exit(INTERRUPTED)


def _find(name: str, words: list[str]) -> Callable[..., Any]:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        raise ConfigError(f"{name!r} does not name a function; write it like shop.jobs:clean_up")
    module = name.partition(":")[0]
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # one that the module itself imports
        raise ConfigError(f"there is no module {error.name}") from None
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(name)
        inspect.signature(function).bind(*words, **_with_stop(function, None))
    except (AttributeError, TypeError) as error:
        raise ConfigError(f"{name} cannot be called: {error}") from None
    return function


def _with_stop(function: Callable[..., Any], event: object) -> dict[str, object]:
    return {"stop": event} if "stop" in inspect.signature(function).parameters else {}


def _call(
    function: Callable[..., Any], words: list[str], stop: Stop, background: Background
) -> None:
    forms = (function, inspect.unwrap(function), type(function).__call__)
    is_async = any(inspect.iscoroutinefunction(x) or inspect.isasyncgenfunction(x) for x in forms)
    event = asyncio.Event() if is_async else threading.Event()
    # The signal may come while this very thread holds the event's lock.
    set_event = threading.Thread(target=event.set).start
    if options := _with_stop(function, event):
        stop.ask = set_event

    async def finish(work: Any) -> None:
        task = asyncio.ensure_future(_exhaust(work) if inspect.isasyncgen(work) else work)

        def cancel() -> None:
            stop.has_interrupted = task.cancel()

        loop = asyncio.get_running_loop()
        loop.set_exception_handler(background.on_loop_error)
        stop.ask = lambda: loop.call_soon_threadsafe(event.set if options else cancel)
        if stop.was_asked:
            stop.ask()
        try:
            await task
            await background.wait_for_tasks(stop.graceful_timeout)
        finally:
            stop.ask = lambda: None

    try:
        result = function(*words, **options)
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            asyncio.run(finish(result))
        elif inspect.isgenerator(result):
            for _ in result:
                pass
        elif isinstance(result, Future):
            result.result()
    finally:
        stop.ask = set_event  # its threads may be watching; otherwise there is nothing to interrupt


async def _exhaust(generator: Any) -> None:
    async for _ in generator:
        pass


def _take_back_logging(settings: Settings) -> None:
    """After the app's code, which may have set logging up in its own way."""
    logs.reclaim()
    log.disabled = False
    log.setLevel(settings.log_level.upper())
    is_text = settings.log_format == "text" or (not settings.log_format and os.isatty(1))
    for handler in logging.getLogger().handlers:
        if is_text and isinstance(handler.formatter, logs.JsonFormatter):
            handler.setFormatter(TextFormatter())


def _start_traces(project: Project, cleanup: ExitStack) -> None:
    if obstacle := switch.obstacle(os.environ):
        log.warning("%s", obstacle)
    elif switch.is_on(os.environ):
        from headroom_runtime.telemetry.libraries import Libraries
        from headroom_runtime.telemetry.traces import calls, provider

        if ours := provider.start(project.name):
            Libraries(calls.spans_for).wrap_imported()
            cleanup.callback(provider.flush, ours)


def _status_of(error: BaseException | None, stop: Stop) -> int:
    if stop.has_interrupted and isinstance(error, SystemExit | asyncio.CancelledError | None):
        return INTERRUPTED
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        code = int(error.code or 0)
        return code % 256 or (FAILED if code else 0)  # a status is one byte, and 256 is no success
    return FAILED if error else 0


def _run(project: Project, settings: Settings, name: str, words: list[str]) -> int:
    began, pid = time.monotonic(), os.getpid()
    logs.configure(settings.log_level, logs.Console(sys.stdout))
    logs.give_way_to_basic_config()
    background, stop = Background(), Stop(settings.graceful_timeout)

    def report(status: int, error: BaseException | None = None) -> int:
        _take_back_logging(settings)
        seconds = time.monotonic() - began
        if status == 0:
            log.info("%s finished after %.1f s", name, seconds)
        elif status == INTERRUPTED:
            log.warning("%s was interrupted after %.1f s", name, seconds)
        else:
            log.error("%s failed after %.1f s", name, seconds, exc_info=error)
        return status

    try:
        function = _find(name, words)
    except ConfigError as error:
        print(f"job: {error}", file=sys.stderr)
        return NOT_CALLED
    except BaseException as error:  # a module that exits 0 as it loads has not done the work
        return report(_status_of(error, stop) or FAILED, error)
    _take_back_logging(settings)
    os.dup2(1, 2)  # one stream, as from `serve`, whichever the app's logging chose
    with ExitStack() as cleanup:
        raised = None
        try:
            _start_traces(project, cleanup)
            log.info("%s started", name, extra={"runtime": version()})
            _call(function, words, stop, background)
        except BaseException as error:
            raised = error
        if status := _status_of(raised, stop):
            report(status, raised)  # now, as the wait below has no limit
        if os.getpid() != pid:  # the child of a bare os.fork() comes back here too
            return status
        background.wait()
    return status or report(FAILED if background.has_failed else 0)


def _size_native_threads(project: Project, settings: Settings) -> None:
    """A job has every usable CPU. With no limit on those, each library's own choice is best."""
    given, machine = project.environ(), cpus.machine()
    os.environ.update(native_threads.chosen(given))
    if (share := share_of_cpus(settings, machine, 1)) < machine.affinity:
        os.environ.update(native_threads.sizes(given, share))


def main() -> int:
    parser = argparse.ArgumentParser(prog="job", description=__doc__)
    parser.add_argument("name", metavar="module:function")
    parser.add_argument("words", metavar="argument", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    try:
        project = find_project()
        settings = Settings.read(project.environ())
        os.environ.update(with_dotenv(project.root, os.environ))
    except ConfigError as error:
        print(f"job: {error}", file=sys.stderr)
        return NOT_CALLED
    _size_native_threads(project, settings)
    os.chdir(project.root)
    sys.path.insert(0, str(project.root))
    sys.argv[1:] = arguments.words  # for a function that parses them itself
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    return _run(project, settings, arguments.name, arguments.words)
