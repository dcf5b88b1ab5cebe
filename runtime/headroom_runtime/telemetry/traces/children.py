"""Spans for queries and for calls to other services, through the methods that send them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from headroom_runtime.redaction.sql_text import without_literals
from headroom_runtime.telemetry.libraries import CALLS

Describe = Callable[[tuple[Any, ...]], AbstractContextManager[Span]]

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
def _span(name: str, attributes: dict[str, Any]) -> Iterator[Span]:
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
                yield span
            except BaseException as error:
                mark_failed(span, type(error).__name__)
                raise
    finally:
        _is_inside.reset(outside)


def mark_failed(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _query(position: int, args: tuple[Any, ...]) -> AbstractContextManager[Span]:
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


def _command(args: tuple[Any, ...]) -> AbstractContextManager[Span]:
    verb = str(args[1]).partition(" ")[0]
    return _span(verb, {"db.system.name": "redis", "db.operation.name": verb})


@contextmanager
def _call(args: tuple[Any, ...]) -> Iterator[Span]:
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
    with _span(f"{request.method} {url.hostname}", attributes) as span:
        propagate.inject(request.headers)
        yield span


# The module, the class, its methods, and what makes their span.
_unwrapped: list[tuple[str, str, str, Describe]] = [
    *(
        (module, name, methods, partial(_query, position))
        for module, name, methods, _, position in CALLS
        if position
    ),
    *((module, name, methods, _command) for module, name, methods, *_ in CALLS if name == "Redis"),
    *((module, name, "send", _call) for module, name, methods, *_ in CALLS if methods == "send"),
    ("requests", "Session", "send", _call),
]


def wrap_imported() -> None:
    """Call now and then, as an app may import a library late."""
    for entry in list(_unwrapped):
        module, name, methods, describe = entry
        if owner := getattr(sys.modules.get(module), name, None):
            _unwrapped.remove(entry)
            if not _is_instrumented(module.partition(".")[0]):
                for method in methods.split():
                    setattr(owner, method, _traced(getattr(owner, method), describe))


def _is_instrumented(library: str) -> bool:
    """By the app, with OpenTelemetry's own package for that library."""
    names = [library.removesuffix("2")]
    if library not in ("requests", "httpx", "httpx2", "redis"):
        names = [module.partition(".")[0] for module, *_, position in CALLS if position]
        names = [*(name for name in names if name != "django"), "dbapi"]
    return any(f"opentelemetry.instrumentation.{name}" in sys.modules for name in names)


def _traced(original: Callable[..., Any], describe: Describe) -> Callable[..., Any]:
    def is_wanted(args: tuple[Any, ...]) -> bool:
        span = trace.get_current_span()
        if span is trace.INVALID_SPAN or len(args) < 2 or _is_inside.get():
            return False
        if describe is _call and not span.is_recording():
            propagate.inject(args[1].headers)  # so that the next service does not sample it
        return span.is_recording()

    def noted(span: Span, result: Any) -> Any:
        if describe is _call:
            span.set_attribute("http.response.status_code", result.status_code)
            if result.status_code >= 400:
                mark_failed(span, str(result.status_code))
        return result

    def call(*args: Any, **options: Any) -> Any:
        if not is_wanted(args):
            return original(*args, **options)
        with describe(args) as span:
            return noted(span, original(*args, **options))

    async def async_call(*args: Any, **options: Any) -> Any:
        if not is_wanted(args):
            return await original(*args, **options)
        with describe(args) as span:
            return noted(span, await original(*args, **options))

    return wraps(original)(async_call if iscoroutinefunction(original) else call)
