"""Wrap the methods through which libraries send a query or call another service.

One wrapper serves both a request's costs and its trace.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from inspect import iscoroutinefunction
from time import perf_counter
from typing import Any, NamedTuple

from headroom_runtime.config.versions import WRAPPED, is_known
from headroom_runtime.telemetry.costs.accounts import Waiting, active, current

Note = Callable[[Any], Any]  # is shown what the call returned, and gives that back
# Given a call's arguments, its span, if it is to have one.
SpanMaker = Callable[[tuple[Any, ...]], AbstractContextManager[Note] | None]
_NO_SPAN: AbstractContextManager[Note] = nullcontext(lambda result: result)


class Call(NamedTuple):
    module: str
    owner: str
    methods: str
    waits_for: str
    sends: str = ""  # what its span describes, if it gets one
    position: int = 1  # of that among its arguments

    @property
    def library(self) -> str:
        return self.module.partition(".")[0]


_DIALECT = "sqlalchemy.engine.default", "DefaultDialect"
_QUERY, _REQUEST = ("query", "statement"), ("outbound", "request")
CALLS = [
    Call(*_DIALECT, "do_execute do_executemany do_execute_no_params", *_QUERY, position=2),
    Call(*_DIALECT, "do_commit", "query"),
    Call("sqlalchemy.pool", "Pool", "connect", "connection"),
    Call("psycopg", "Cursor", "execute executemany", *_QUERY),
    Call("psycopg", "AsyncCursor", "execute executemany", *_QUERY),
    Call("psycopg_pool", "ConnectionPool", "getconn", "connection"),
    Call("psycopg_pool", "AsyncConnectionPool", "getconn", "connection"),
    Call("asyncpg", "Connection", "execute executemany fetch fetchrow fetchval", *_QUERY),
    Call("django.db.backends.utils", "CursorWrapper", "execute executemany", *_QUERY),
    Call("http.client", "HTTPConnection", "endheaders getresponse", "outbound"),
    Call("requests", "Session", "send", *_REQUEST),
    Call("httpx", "Client", "send", *_REQUEST),
    Call("httpx", "AsyncClient", "send", *_REQUEST),
    Call("httpx2", "Client", "send", *_REQUEST),
    Call("httpx2", "AsyncClient", "send", *_REQUEST),
    Call("aiohttp", "ClientResponse", "start read", "outbound"),
    Call("redis", "Redis", "execute_command", "outbound", "command"),
    Call("redis.asyncio", "Redis", "execute_command", "outbound", "command"),
]


class Libraries:
    def __init__(self, spans_for: Callable[[Call], SpanMaker | None] | None) -> None:
        self.spans_for, self.unwrapped = spans_for, list(CALLS)

    def wrap_imported(self) -> None:
        """Call now and then, as an app may import a library late. It imports none itself."""
        for call in list(self.unwrapped):
            if owner := getattr(sys.modules.get(call.module), call.owner, None):
                self.unwrapped.remove(call)
                known = WRAPPED.get(call.library)  # the standard library has no range
                if not known or is_known(call.library, "timing and tracing its calls", known):
                    self._wrap(call, owner)

    def _wrap(self, call: Call, owner: type) -> None:
        make_span = self.spans_for(call) if self.spans_for else None
        for method in call.methods.split():
            if original := getattr(owner, method, None):
                setattr(owner, method, _observed(original, call, make_span))
        if call.module == "sqlalchemy.pool":
            _follow_connections(owner)


def _observed(original: Callable[..., Any], call: Call, make_span: SpanMaker | None) -> Any:
    def waiting(args: tuple[Any, ...]) -> Waiting:
        statement = args[call.position] if call.position < len(args) else ""
        return Waiting(call.waits_for, statement if call.sends == "statement" else None)

    def blocking(*args: Any, **options: Any) -> Any:
        span = make_span(args) if make_span else None
        if not (span or current.get()):
            return original(*args, **options)
        with waiting(args), span or _NO_SPAN as note:
            return note(original(*args, **options))

    async def awaited(*args: Any, **options: Any) -> Any:
        span = make_span(args) if make_span else None
        if not (span or current.get()):
            return await original(*args, **options)
        with waiting(args), span or _NO_SPAN as note:
            return note(await original(*args, **options))

    return wraps(original)(awaited if iscoroutinefunction(original) else blocking)


def _follow_connections(pool_class: type) -> None:
    def taken(_connection: object, entry: Any, _proxy: object) -> None:
        if runner := active():
            runner.account.connections += 1
            entry.info["headroom_holder"] = runner.account, perf_counter()

    def returned(_connection: object, entry: Any) -> None:
        if holder := entry.info.pop("headroom_holder", None):
            account, since = holder
            account.connections -= 1
            account.spent["held_connection"] += perf_counter() - since

    listen = sys.modules["sqlalchemy.event"].listen
    listen(pool_class, "checkout", taken)
    listen(pool_class, "checkin", returned)
