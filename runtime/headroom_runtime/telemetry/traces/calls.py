"""Spans for queries and for calls to other services, through the methods that send them."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from headroom_runtime.redaction.sql_text import without_literals
from headroom_runtime.telemetry.libraries import CALLS, Call, Note, SpanMaker

LONGEST_STATEMENT = 16384  # longer than a span keeps by default
# Where OpenTelemetry's conventions differ from SQLAlchemy's or Django's.
SYSTEM_NAMES = {
    "mssql": "microsoft.sql_server",
    "microsoft": "microsoft.sql_server",
    "oracle": "oracle.db",
}

tracer = trace.get_tracer("headroom")
# One library is often built on another, and only the outermost gets a span.
_is_inside: ContextVar[bool] = ContextVar("is_inside", default=False)


@contextmanager
def _span(name: str, attributes: dict[str, Any]) -> Iterator[Note]:
    """An error's own text may hold users' data, so only its kind is kept."""
    outside = _is_inside.set(True)
    try:
        with tracer.start_as_current_span(
            name,
            kind=SpanKind.CLIENT,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield lambda result: result
            except BaseException as error:
                mark_failed(span, type(error).__name__)
                raise
    finally:
        _is_inside.reset(outside)


def mark_failed(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _query(position: int, args: tuple[Any, ...]) -> AbstractContextManager[Note]:
    """Neither parameters nor literals are recorded."""
    text = args[position] if position < len(args) and isinstance(args[position], str) else ""
    system = _system(args[0])
    text = without_literals(text[:LONGEST_STATEMENT], system)
    attributes = {"db.system.name": system, "db.query.text": text}
    if (verb := "".join(text.split(maxsplit=1)[:1]).upper()).isalpha():
        attributes["db.operation.name"] = verb
    return _span(attributes.get("db.operation.name", system), attributes)


def _system(sender: Any) -> str:
    """Only SQLAlchemy's dialects and Django's cursors may be for another than PostgreSQL."""
    if hasattr(sender, "driver"):
        name = sender.name
    else:
        name = sender.db.vendor if hasattr(sender, "db") else "postgresql"
    return str(SYSTEM_NAMES.get(name, name))


def _command(args: tuple[Any, ...]) -> AbstractContextManager[Note]:
    verb = str(args[1]).partition(" ")[0]
    return _span(verb, {"db.system.name": "redis", "db.operation.name": verb})


@contextmanager
def _request(args: tuple[Any, ...]) -> Iterator[Note]:
    request = args[1]
    url = urlsplit(str(request.url))
    path = "/REDACTED" if url.path.strip("/") else "/"
    attributes = {
        "http.request.method": request.method,
        "server.address": url.hostname or "",
        "server.port": url.port or (443 if url.scheme == "https" else 80),
        # Webhooks and bots have their secret in the path, and nothing marks it as one.
        "url.full": f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}",
    }
    with _span(f"{request.method} {url.hostname}", attributes):
        propagate.inject(request.headers)
        yield partial(_note_status, trace.get_current_span())


def _note_status(span: Span, reply: Any) -> Any:
    span.set_attribute("http.response.status_code", reply.status_code)
    if reply.status_code >= 400:
        mark_failed(span, str(reply.status_code))
    return reply


def spans_for(call: Call) -> SpanMaker | None:
    if not call.sends or _is_instrumented(call):
        return None
    kinds: dict[str, SpanMaker]
    kinds = {"statement": partial(_query, call.position), "command": _command, "request": _request}

    def make_span(args: tuple[Any, ...]) -> AbstractContextManager[Note] | None:
        parent = trace.get_current_span()
        if parent is trace.INVALID_SPAN or len(args) < 2 or _is_inside.get():
            return None
        if parent.is_recording():
            return kinds[call.sends](args)
        if call.sends == "request":
            propagate.inject(args[1].headers)  # so that the next service does not sample it
        return None

    return make_span


def _is_instrumented(call: Call) -> bool:
    """By the app, with OpenTelemetry's own package for that library."""
    names = {call.library.removesuffix("2")}
    if call.sends == "statement":  # Django's package is for its requests
        names = {each.library for each in CALLS if each.sends == "statement"} - {"django"}
        names.add("dbapi")
    return any(f"opentelemetry.instrumentation.{name}" in sys.modules for name in names)
