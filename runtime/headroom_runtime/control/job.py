"""Run one function with the service's settings and logs: `job shop.jobs:send_reminders`.

Further words are its arguments. On SIGTERM it is interrupted, so that `finally` and `with` clean
up. If it has a parameter named `stop`, that event is set instead. Either way it has
GRACEFUL_TIMEOUT to end.
"""

import argparse
import asyncio
import inspect
import logging
import os
import pkgutil
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from types import FrameType
from typing import Any

from headroom_runtime import logs
from headroom_runtime.control.version import version
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import Project, find_project, with_dotenv
from headroom_runtime.settings import Settings
from headroom_runtime.tracing import switch

log = logging.getLogger("job")

INTERRUPTED = 128 + signal.SIGTERM


class Interrupted(SystemExit):
    """`except Exception` does not catch it."""


class TextFormatter(logs.JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return logs.text_line(super().format(record))


class Stop:
    """What SIGTERM and Ctrl-C do. A second one ends the job at once."""

    def __init__(self, graceful_timeout: float) -> None:
        self.graceful_timeout = graceful_timeout
        self.ask: Callable[[], object] = self._interrupt
        self.was_asked = False
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGINT, self._on_signal)

    def _interrupt(self) -> None:
        raise Interrupted(INTERRUPTED)

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        if self.was_asked:
            self._cut_off(_number, frame)
        self.was_asked = True
        signal.signal(signal.SIGALRM, self._cut_off)
        signal.setitimer(signal.ITIMER_REAL, max(self.graceful_timeout, 0.1))
        self.ask()

    def _cut_off(self, _number: int, frame: FrameType | None) -> None:
        stack = "".join(traceback.format_stack(frame))
        try:
            log.error("it did not stop in time; cutting it off", extra={"stack": stack})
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


def _call(function: Callable[..., Any], words: list[str], stop: Stop) -> None:
    is_async = inspect.iscoroutinefunction(inspect.unwrap(function))
    event = asyncio.Event() if is_async else threading.Event()
    if options := _with_stop(function, event):
        # The signal may come while this very thread holds the event's lock.
        stop.ask = threading.Thread(target=event.set).start

    async def finish(work: Any) -> None:
        task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
        stop.ask = lambda: loop.call_soon_threadsafe(event.set if options else task.cancel)
        await task

    if inspect.isawaitable(result := function(*words, **options)):
        try:
            asyncio.run(finish(result))
        except asyncio.CancelledError:
            if stop.was_asked:
                raise Interrupted(INTERRUPTED) from None
            raise


def _run(project: Project, settings: Settings, name: str, words: list[str]) -> None:
    stop = Stop(settings.graceful_timeout)
    console = logs.Console(sys.stdout)
    logs.configure(settings.log_level, console)
    logs.give_way_to_basic_config()
    is_text = settings.log_format == "text" or (not settings.log_format and os.isatty(1))
    try:
        function = _find(name, words)
    finally:
        logs.reclaim()
        log.disabled = False
        log.setLevel(settings.log_level.upper())
        for handler in logging.root.handlers:
            if is_text and isinstance(handler.formatter, logs.JsonFormatter):
                handler.setFormatter(TextFormatter())
    os.dup2(1, 2)  # one stream, as from `serve`, whichever the app's logging chose
    with ExitStack() as cleanup:
        if obstacle := switch.obstacle(os.environ):
            log.warning("%s", obstacle)
        elif switch.is_on(os.environ):
            from headroom_runtime.tracing import provider

            if ours := provider.start(project.name):
                cleanup.callback(provider.flush, ours)
        log.info("%s started", name, extra={"runtime": version()})
        _call(function, words, stop)


def main() -> int:
    parser = argparse.ArgumentParser(prog="job", description=__doc__)
    parser.add_argument("name", metavar="module:function")
    parser.add_argument("words", metavar="argument", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    name, began = arguments.name, time.monotonic()
    try:
        project = find_project()
        settings = Settings.read(project.environ())
        os.chdir(project.root)
        sys.path.insert(0, str(project.root))
        os.environ.update(with_dotenv(project.root, os.environ))
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        _run(project, settings, name, arguments.words)
    except ConfigError as error:
        print(f"job: {error}", file=sys.stderr)
        return 2
    except Interrupted:
        log.warning("%s was interrupted after %.1f s", name, time.monotonic() - began)
        return INTERRUPTED
    except (Exception, asyncio.CancelledError):
        log.exception("%s failed after %.1f s", name, time.monotonic() - began)
        return 1
    log.info("%s finished after %.1f s", name, time.monotonic() - began)
    return 0
