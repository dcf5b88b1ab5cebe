"""Wrap the public methods through which libraries send a query or call another service."""

import sys
from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from time import perf_counter
from typing import Any

from headroom_runtime.telemetry.costs.accounts import Waiting, active, current

_ASYNCPG = "execute executemany fetch fetchrow fetchval"
# The module, the class, its methods, what they wait for, and which argument is a statement.
CALLS: list[tuple[str, str, str, str, int | None]] = [
    ("sqlalchemy.engine.default", "DefaultDialect", "do_execute do_executemany", "query", 2),
    ("sqlalchemy.engine.default", "DefaultDialect", "do_execute_no_params", "query", 2),
    ("sqlalchemy.engine.default", "DefaultDialect", "do_commit", "query", None),
    ("sqlalchemy.pool", "Pool", "connect", "connection", None),
    ("psycopg", "Cursor", "execute executemany", "query", 1),
    ("psycopg", "AsyncCursor", "execute executemany", "query", 1),
    ("psycopg_pool", "ConnectionPool", "getconn", "connection", None),
    ("psycopg_pool", "AsyncConnectionPool", "getconn", "connection", None),
    ("asyncpg", "Connection", _ASYNCPG, "query", 1),
    ("django.db.backends.utils", "CursorWrapper", "execute executemany", "query", 1),
    ("http.client", "HTTPConnection", "endheaders getresponse", "outbound", None),
    ("httpx", "Client", "send", "outbound", None),
    ("httpx", "AsyncClient", "send", "outbound", None),
    ("httpx2", "Client", "send", "outbound", None),
    ("httpx2", "AsyncClient", "send", "outbound", None),
    ("aiohttp", "ClientResponse", "start read", "outbound", None),
    ("redis", "Redis", "execute_command", "outbound", None),
    ("redis.asyncio", "Redis", "execute_command", "outbound", None),
]
_unwrapped = list(CALLS)


def wrap_imported() -> None:
    """Call now and then, as an app may import a library late. It imports none itself."""
    for call in list(_unwrapped):
        module, name, methods, kind, position = call
        if module in sys.modules and (owner := getattr(sys.modules[module], name, None)):
            _unwrapped.remove(call)
            for method in methods.split():
                if original := getattr(owner, method, None):
                    setattr(owner, method, _counted(original, kind, position))
            if module == "sqlalchemy.pool":
                _follow_connections(owner)


def _counted(original: Callable[..., Any], kind: str, position: int | None) -> Callable[..., Any]:
    def waiting(args: tuple[Any, ...]) -> Waiting:
        return Waiting(kind, position and (args[position] if position < len(args) else ""))

    def call(*args: Any, **options: Any) -> Any:
        if not current.get():
            return original(*args, **options)
        with waiting(args):
            return original(*args, **options)

    async def async_call(*args: Any, **options: Any) -> Any:
        if not current.get():
            return await original(*args, **options)
        with waiting(args):
            return await original(*args, **options)

    return wraps(original)(async_call if iscoroutinefunction(original) else call)


def _follow_connections(pool_class: type) -> None:
    def taken(_connection: object, entry: Any, _proxy: object) -> None:
        if strand := active():
            strand.account.connections += 1
            entry.info["headroom_holder"] = strand.account, perf_counter()

    def returned(_connection: object, entry: Any) -> None:
        if holder := entry.info.pop("headroom_holder", None):
            account, since = holder
            account.connections -= 1
            account.spent["held_connection"] += perf_counter() - since

    listen = sys.modules["sqlalchemy.event"].listen
    listen(pool_class, "checkout", taken)
    listen(pool_class, "checkin", returned)
