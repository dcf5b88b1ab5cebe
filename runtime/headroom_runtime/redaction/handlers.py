"""Mask the log lines of handlers that format them in the app's own way."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from headroom_runtime.redaction.messages import without_values


def safe_message(record: logging.LogRecord) -> str:
    """It may quote the error that is being handled, or one that it was given."""
    errors = *(record.exc_info or ()), sys.exception(), record.msg, *(record.args or ())
    return without_values(record.getMessage(), *errors)


def mask_handler(handler: logging.Handler) -> None:
    handler.addFilter(_mask_message)
    if not (formatter := handler.formatter):
        handler.addFilter(_mask_traceback)
    elif getattr(formatter.formatException, "func", None) is not _safe_traceback:
        vars(formatter)["formatException"] = partial(_safe_traceback, formatter.formatException)


def _safe_traceback(as_text: Callable[[Any], str], exc_info: Any) -> str:
    return without_values(as_text(exc_info), exc_info[1])


def _mask_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info:
        record.exc_text = _safe_traceback(logging.Formatter().formatException, record.exc_info)
    return True


def _mask_message(record: logging.LogRecord) -> bool:
    with suppress(Exception):  # the handler reports a message that cannot be formatted
        safe = safe_message(record)
        if isinstance(record.msg, str) and safe != record.getMessage():
            record.msg, record.args = safe, ()
    return True


def mask_otel_header(record: logging.LogRecord) -> bool:
    """The SDK logs an entry that it cannot parse, and these hold the collector's key."""
    record.msg = "an entry of OTEL_EXPORTER_OTLP_HEADERS is ignored; write each as name=value"
    record.args = ()
    return True
