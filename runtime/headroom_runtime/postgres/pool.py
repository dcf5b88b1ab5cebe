"""What both kinds of pool share: their size, their checks, their errors and their metrics."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any, TypeAlias

import psycopg
from prometheus_client import Counter, Gauge
from sqlalchemy import Engine, ExceptionContext, Executable, QueuePool, Row, event, exc
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.util.queue import Queue

from headroom_runtime.admission import pools
from headroom_runtime.admission.line import Ticket
from headroom_runtime.admission.pools import Pool, unreported
from headroom_runtime.postgres.connection import PoolerBusy
from headroom_runtime.postgres.cursor import ALONE, Context
from headroom_runtime.postgres.settings import DatabaseSettings

log = logging.getLogger("database")

Values: TypeAlias = Mapping[str, Any] | None
Rows: TypeAlias = Sequence[Row[*tuple[Any, ...]]]

SIZE = Gauge("db_pool_size", "Connections allowed", multiprocess_mode="livesum")
_IN_USE = "db_pool_in_use", "Transactions running"
IN_USE = Gauge(*_IN_USE, multiprocess_mode="livesum")
# Written directly, as the gauge's own methods would cost a thirtieth of a small request.
_in_use = pools.gauge_cell(*_IN_USE) or memoryview(bytearray(8)).cast("d")
IN_USE.set_function(lambda: _in_use[0])  # for a process that is no worker
WAITING = Gauge("db_pool_waiting", "Requests waiting for a connection", multiprocess_mode="livesum")
UNAVAILABLE = Counter("db_unavailable", "Transactions that ended in a 503", ["reason"])
ABANDONED = Counter("db_abandoned", "Queries that were given up while they ran, and cancelled")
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


def unavailable(
    reason: str, cause: object, kind: type[DatabaseUnavailable] = DatabaseUnavailable
) -> DatabaseUnavailable:
    UNAVAILABLE.labels(reason).inc()
    log.warning("%s", cause, extra={"reason": reason})
    return kind(REASONS[reason])


class BasePool:
    """Lazy: the service starts without the database, and connects as requests need it."""

    _turns: Pool
    _kind: type[QueuePool] = QueuePool
    _spares: type = Queue  # where that keeps the connections that are not in use

    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        self.error = error
        self.settings = settings = DatabaseSettings.load()
        slot, _, workers = os.environ.get("HEADROOM_WORKER", "0/1").partition("/")
        self.size = settings.pool_size(int(workers), int(slot))
        SIZE.set(self.size)
        self.engine_options: dict[str, Any] = {
            "connect_args": settings.connect_args(),
            "poolclass": self._budgeted(),
            "pool_size": self.size,
            "max_overflow": 0,
            "pool_timeout": settings.db_pool_timeout,
            "pool_recycle": 600,  # follows a host name that has moved to a new primary
            "hide_parameters": True,  # keeps users' data out of tracebacks
        }

    def _budgeted(self) -> type:
        """SQLAlchemy would at once open a new connection in the place of one that was given up."""
        hold_place = self._hold_place

        class Spares(self._spares):  # type: ignore[name-defined, misc]
            def put(self, record: Any, block: bool) -> None:
                if ending := record.record_info.pop("ending", None):
                    hold_place(ending, partial(super().put, record, block))
                else:
                    record.info["returned"] = monotonic()
                    super().put(record, block)

        kind = self._kind  # whose names are also those of its logger
        return type(kind.__name__, (kind,), {"_queue_class": Spares, "__module__": kind.__module__})

    def _hold_place(self, ending: Future[None], put_back: Callable[[], None]) -> None:
        def release(_ended: object) -> None:
            put_back()
            _in_use[0] -= 1
            self._turns.leave(ticket)

        self._turns.seize(ticket := Ticket("given up"))
        _in_use[0] += 1
        ABANDONED.inc()
        self._when_done(ending, release)

    def _when_done(self, future: Future[None], then: Callable[[object], None]) -> None:
        future.add_done_callback(then)

    def guard(self, engine: Engine) -> None:
        engine.dialect.execution_ctx_cls = Context

        @event.listens_for(engine, "checkout")
        def check(connection: Any, entry: ConnectionPoolEntry, _proxy: object) -> None:
            driver: Any = entry.driver_connection
            driver.statement_timeout, driver.own_timeout = self.settings.db_statement_timeout, 0
            if driver.is_hung_up():
                raise exc.DisconnectionError  # the pool then opens another
            if monotonic() - entry.info.get("returned", float("inf")) > PING_AFTER:
                driver.expects_quick_answer = True
                try:
                    engine.dialect.do_ping(connection)
                except PoolerBusy:
                    raise  # which says nothing about the other connections
                except psycopg.Error as error:
                    raise exc.InvalidatePoolError from error
                driver.expects_quick_answer = False

        @event.listens_for(engine, "invalidate")
        def keep_place(_connection: object, entry: Any, _error: object) -> None:
            if ending := getattr(entry.driver_connection, "ending", None):
                entry.record_info["ending"] = ending

        @event.listens_for(engine, "handle_error")
        def spare_the_others(context: ExceptionContext) -> None:
            if isinstance(context.original_exception, PoolerBusy):
                context.invalidate_pool_on_disconnect = False

    def refuse(self, ticket: Ticket) -> DatabaseUnavailable:
        unreported["database"] += 1
        if monotonic() - ticket.since >= self.settings.db_pool_timeout:
            return self.exhausted()
        UNAVAILABLE.labels("pool").inc()  # `serve` logs the shedding once
        return self.error(REASONS["pool"])

    def exhausted(self) -> DatabaseUnavailable:
        wait = self.settings.db_pool_timeout
        cause = f"this worker's {self.size} connections were busy for {wait:g} s"
        return unavailable("pool", cause, self.error)

    def in_use(self) -> "InUse":
        return InUse(self)


class InUse:
    """Counts a connection's use, and raises DatabaseUnavailable for what deserves a 503.

    A class, as generators would cost a fiftieth of a small request.
    """

    def __init__(self, pool: BasePool) -> None:
        self.pool = pool

    def __enter__(self) -> None:
        _in_use[0] += 1

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        _in_use[0] -= 1
        if error is None:
            return
        if isinstance(error, exc.TimeoutError):
            raise self.pool.exhausted() from None
        if isinstance(error, exc.DBAPIError) and (reason := _reason_for(error)):
            raise unavailable(reason, error.orig, self.pool.error) from error


def _reason_for(error: exc.DBAPIError) -> str | None:
    state = getattr(error.orig, "sqlstate", None) or ""
    if isinstance(error, exc.ProgrammingError):
        return None
    if isinstance(error.orig, PoolerBusy):
        return "pool"
    if state in ("57014", "55P03"):
        return "statement"
    if state in ("40001", "40P01"):
        return "conflict"
    lost = error.connection_invalidated or state[:2] in ("08", "53", "57")
    if lost or (isinstance(error, exc.OperationalError) and error.statement is None):
        return "connection"
    return None


def run_alone(engine: Engine, statement: Executable, values: Values) -> Rows:
    if isinstance(values, list | tuple):
        raise TypeError("one statement takes one dict of values; for many, use a transaction")
    with engine.connect() as connection:
        result = connection.execute(statement, values, execution_options={ALONE: True})
        rows = result.all() if result.returns_rows else []
        connection.commit()  # sends nothing, unless an event listener has begun a transaction
    return rows
