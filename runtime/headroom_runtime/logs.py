"""The shape of a log line. Every process writes JSON; only the relay turns it into text."""

import json
import logging
import re
import sys
import threading
import time
from contextvars import ContextVar
from functools import wraps
from typing import Any, TextIO

from headroom_runtime.redaction.handlers import mask_handler, mask_otel_header, safe_message
from headroom_runtime.redaction.messages import masked, without_values

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
NOT_EXTRA |= {"_printed", "_trace_id"}  # our own marks
RUNTIME_LOGGERS = ("worker", "database", "gunicorn.error", "uvicorn.error")
# Below WARNING they log each URL or header.
HTTP_CLIENT_LOGGERS = ("httpx", "httpx2", "httpcore", "httpcore2", "hpack", "urllib3")
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def json_line(level: str, logger: str, message: str, extra: dict[str, Any] | None = None) -> str:
    now = time.time()
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
    entry = {"time": stamp, "level": level, "logger": logger, "message": masked(message)}
    # First for the order of the keys, and last so that nothing overwrites them.
    return json.dumps({**entry, **(extra or {}), **entry}, default=_as_text, separators=(",", ":"))


def _as_text(value: object) -> str:
    """Such as an error, or the request that Django adds to its lines."""
    return without_values(str(value), value)


def text_line(line: str) -> str:
    try:
        entry = json.loads(line)
        head = f"{entry.pop('time')[11:23]} {entry.pop('level').upper():7} "
        head += f"{entry.pop('logger')}: {entry.pop('message')}"
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return _printable(line)  # JSON that the app printed itself
    trace = str(entry.pop("exception", "") or entry.pop("stack", "")).splitlines()
    said: tuple[str, ...] = ("method", "path", "status") if "duration_ms" in entry else ()
    said += () if entry.get("query_names") else ("query_names",)
    head += "".join(f" {name}={value}" for name, value in entry.items() if name not in said)
    return "\n    ".join(map(_printable, [head, *trace]))


def _printable(text: str) -> str:
    """A request's text must not start a line of its own, or drive the terminal."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        extra = {
            name: masked(value) if isinstance(value, str) else value
            for name, value in vars(record).items()
            if name not in NOT_EXTRA
        }
        if current := request_id.get():
            extra["request_id"] = current
        if current := getattr(record, "_trace_id", None):
            extra["trace_id"] = current
        if record.exc_info:
            trace = self.formatException(record.exc_info)
            extra["exception"] = without_values(trace, record.exc_info[1])
        if record.stack_info:
            extra["stack"] = record.stack_info
        return json_line(record.levelname.lower(), record.name, safe_message(record), extra)


class Console(logging.StreamHandler[TextIO]):
    """The runtime's own handler, which the app's set-up may take the place of."""


def configure(level: str, handler: logging.Handler) -> None:
    logging.getLogger("worker").setLevel(level.upper())  # whatever the app does to the root's
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    threading.excepthook = _log_failed_thread  # Python's own would print the error as it is
    for name in HTTP_CLIENT_LOGGERS:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.getLogger().level))
    logging.getLogger("opentelemetry.util.re").addFilter(mask_otel_header)


def _log_failed_thread(failure: threading.ExceptHookArgs) -> None:
    if not isinstance(failure.exc_value, SystemExit):
        name = failure.thread and failure.thread.name
        logging.getLogger("worker").error("thread %s failed", name, exc_info=failure.exc_value)


def give_way_to_basic_config() -> None:
    """`logging.basicConfig` does nothing once the root logger has a handler, such as ours."""
    basic_config = logging.basicConfig

    @wraps(basic_config)
    def without_ours(**options: Any) -> None:
        _remove_console()
        try:
            basic_config(**options)
        finally:
            reclaim()

    logging.basicConfig = without_ours


def _remove_console() -> None:
    for handler in list(logging.getLogger().handlers):
        if isinstance(handler, Console):
            logging.getLogger().removeHandler(handler)


def reclaim() -> None:
    """Call after the app's own logging set-up, which may have silenced or doubled our lines.

    Its plain text would lose the level and the request id, so that becomes JSON. A formatter class
    of its own may be hiding secrets, and stays. So do its levels, filters and other handlers.
    """
    for name in RUNTIME_LOGGERS:
        logging.getLogger(name).disabled = False  # dictConfig disables every logger it finds
    root = logging.getLogger()
    _remove_console()
    if not any(map(_is_console, root.handlers)):
        console = Console(sys.stdout)
        if root.handlers:  # its debug lines were meant for those
            console.setLevel(logging.getLogger("worker").level)
        root.addHandler(console)
    for logger in (root, *root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if _is_console(handler):
                handler.addFilter(_print_once)
                if handler.formatter is None or type(handler.formatter) is logging.Formatter:
                    handler.setFormatter(JsonFormatter())
            if not isinstance(handler.formatter, JsonFormatter):
                mask_handler(handler)


def _is_console(handler: logging.Handler) -> bool:
    try:
        return isinstance(handler, logging.StreamHandler) and handler.stream.fileno() in (1, 2)
    except (AttributeError, OSError, ValueError):
        return False


def _print_once(record: logging.LogRecord) -> bool:
    first = not hasattr(record, "_printed")
    record._printed = True
    return first
