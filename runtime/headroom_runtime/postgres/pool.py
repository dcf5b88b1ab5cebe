"""What both kinds of pool share: their size, their checks, their errors and their metrics."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import psycopg
from prometheus_client import Counter, Gauge
from sqlalchemy import Engine, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

from headroom_runtime.postgres.settings import DatabaseSettings

log = logging.getLogger("database")

SIZE = Gauge("db_pool_size", "Connections allowed", multiprocess_mode="livesum")
IN_USE = Gauge("db_pool_in_use", "Transactions running", multiprocess_mode="livesum")
WAITING = Gauge("db_pool_waiting", "Requests waiting for a connection", multiprocess_mode="livesum")
UNAVAILABLE = Counter("db_unavailable", "Transactions that ended in a 503", ["reason"])
REASONS = {
    "pool": "No database connection became free in time; try again shortly",
    "statement": "The database took too long; try again shortly",
    "conflict": "The request conflicted with another; try again",
    "connection": "The database cannot be reached; try again shortly",
}
for _reason in REASONS:
    UNAVAILABLE.labels(_reason)  # a series that starts at 0 shows its first rise

# A connection used this recently is not worth a round trip to check.
PING_AFTER = 1.0


class DatabaseUnavailable(Exception):
    """Worth a 503. Its text is safe to show to clients."""


def unavailable(reason: str, cause: object) -> DatabaseUnavailable:
    UNAVAILABLE.labels(reason).inc()
    log.warning("%s", cause, extra={"reason": reason})
    return DatabaseUnavailable(REASONS[reason])


class BasePool:
    """Lazy: the service starts without the database, and connects as requests need it."""

    def __init__(self) -> None:
        self.settings = settings = DatabaseSettings.load()
        slot, _, workers = os.environ.get("HEADROOM_WORKER", "0/1").partition("/")
        self.size = settings.pool_size(int(workers), int(slot))
        SIZE.set(self.size)
        self.engine_options: dict[str, Any] = {
            "connect_args": settings.connect_args(),
            "pool_size": self.size,
            "max_overflow": 0,
            "pool_timeout": settings.db_pool_timeout,
            "pool_recycle": 600,  # follows a host name that has moved to a new primary
            "hide_parameters": True,  # keeps users' data out of tracebacks
        }

    def guard(self, engine: Engine) -> None:
        @event.listens_for(engine, "checkout")
        def check(connection: Any, entry: ConnectionPoolEntry, _proxy: object) -> None:
            driver: Any = entry.driver_connection
            driver.statement_timeout = self.settings.db_statement_timeout
            if driver.is_hung_up():
                raise exc.DisconnectionError  # the pool then opens another
            if monotonic() - entry.info.get("returned", float("inf")) > PING_AFTER:
                driver.expects_quick_answer = True
                try:
                    engine.dialect.do_ping(connection)
                except psycopg.Error as error:
                    raise exc.InvalidatePoolError from error
                driver.expects_quick_answer = False

        @event.listens_for(engine, "checkin")
        def note(_connection: object, entry: ConnectionPoolEntry) -> None:
            entry.info["returned"] = monotonic()

    def exhausted(self) -> DatabaseUnavailable:
        wait = self.settings.db_pool_timeout
        return unavailable(
            "pool", f"this worker's {self.size} connections were busy for {wait:g} s"
        )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        IN_USE.inc()
        try:
            yield
        except exc.TimeoutError:
            raise self.exhausted() from None
        except exc.DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None) or ""
            if state in ("57014", "55P03"):
                raise unavailable("statement", error.orig) from error
            if state in ("40001", "40P01"):
                raise unavailable("conflict", error.orig) from error
            lost = error.connection_invalidated or state[:2] in ("08", "53", "57")
            if lost or (isinstance(error, exc.OperationalError) and error.statement is None):
                raise unavailable("connection", error.orig) from error
            raise
        finally:
            IN_USE.dec()
