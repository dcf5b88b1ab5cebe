"""What both kinds of pool share: their size, their checks, their errors and their metrics."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any, TypeAlias
from weakref import WeakSet

import psycopg
from prometheus_client import Counter, Gauge
from sqlalchemy import Engine, ExceptionContext, PoolResetState, QueuePool, Row, event, exc
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.util.queue import Queue

from headroom_runtime.admission import pools
from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Pool, unreported
from headroom_runtime.postgres.driver.connection import PoolerBusy
from headroom_runtime.postgres.driver.cursor import Context
from headroom_runtime.postgres.driver.transactions import InDoubt, Transacting, TurnedReadOnly, wait
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.redaction.messages import scrub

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
UNAVAILABLE = Counter("db_unavailable", "Transactions that the database did not finish", ["reason"])
ABANDONED = Counter("db_abandoned", "Queries that were given up while they ran, and cancelled")
REASONS = {
    "pool": "No database connection became free in time; try again shortly",
    "statement": "The database took too long; try again shortly",
    "conflict": "The request conflicted with another; try again",
    "read_only": "The database takes no writes for now; try again shortly",
    "connection": "The database cannot be reached; try again shortly",
}
UNKNOWN = "The database stopped answering, so it is unknown whether the change was stored"
UNFINISHED = "The database failed after part of this request's work may have been stored"
for _reason in (*REASONS, "unknown"):
    UNAVAILABLE.labels(_reason)  # a series that starts at 0 shows its first rise

# A connection used this recently is not worth a round trip to check.
PING_AFTER = 1.0
# While no server takes writes, each refusal would otherwise replace every connection.
RECONNECT_AFTER = 1.0


class DatabaseUnavailable(Exception):
    """The transaction stored nothing. Its text is safe to show to clients."""


class OutcomeUnknown(Exception):
    """The transaction may have been stored, so a retry could store it twice."""


class BasePool:
    """Lazy: the service starts without the database, and connects as requests need it."""

    _turns: Pool
    # Both are the framework's 500, as a 503 would invite a retry.
    _unknown: type[OutcomeUnknown]
    _unfinished: type[DatabaseUnavailable]
    _kind: type[QueuePool] = QueuePool
    _spares: type = Queue  # where that keeps the connections that are not in use

    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        self.error = error
        self.settings = settings = DatabaseSettings.load()
        slot, _, workers = os.environ.get("HEADROOM_WORKER", "0/1").partition("/")
        self.size = settings.pool_size(int(workers), int(slot))
        SIZE.set(self.size)
        self._connections = WeakSet[Transacting]()
        self.engine_options: dict[str, Any] = {
            "connect_args": settings.connect_args(),
            "poolclass": self._budgeted(),
            "pool_size": self.size,
            "max_overflow": 0,
            "pool_timeout": settings.db_pool_timeout,
            "pool_reset_on_return": None,  # `clean` rolls back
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

    def _new_turns(self) -> Pool:
        raise NotImplementedError

    def _adopt(self, connection: Transacting) -> None:
        connection.statement_timeout = self.settings.db_statement_timeout
        self._connections.add(connection)

    def start_again_in_child(self) -> None:
        """Two processes on one socket would read each other's rows."""
        for connection in self._connections:
            connection.disown()
        self._engine.dispose(close=False)
        self._turns = self._new_turns()

    def guard(self, engine: Engine) -> None:
        self._engine, self._turns = engine, self._new_turns()
        engine.dialect.execution_ctx_cls = Context
        _pools.add(self)

        # On our own class, so that it runs before the app's listeners on any class of pool.
        # `asyncio` only chooses a lock, which a class does not have.
        @event.listens_for(type(engine.pool), "checkout", insert=True, asyncio=False)
        def check(connection: Any, entry: ConnectionPoolEntry, _proxy: object) -> None:
            driver: Any = entry.driver_connection
            if not driver.is_settled():
                wait(connection, driver.settle())
                entry.info["made"] = monotonic()
            if not driver.is_clean or driver.is_hung_up():
                raise exc.DisconnectionError  # the pool then opens another
            driver.start_afresh()
            if monotonic() - entry.info.get("returned", float("inf")) > PING_AFTER:
                driver.expects_quick_answer = True
                try:
                    engine.dialect.do_ping(connection)
                except PoolerBusy:
                    raise  # which says nothing about the other connections
                except psycopg.Error as error:
                    raise exc.InvalidatePoolError from error
                driver.expects_quick_answer = False

        @event.listens_for(engine, "reset")
        def clean(
            connection: Any, entry: ConnectionPoolEntry | None, state: PoolResetState
        ) -> None:
            """For a user whose last commit or rollback could not be known to be the last."""
            driver = engine.dialect.get_driver_connection(connection)
            if state.asyncio_safe and not (driver.is_clean and driver.is_idle()):
                driver.is_leaving = True
                connection.rollback()
                if entry and not driver.is_clean:  # it may still hold a lock
                    entry.invalidate()

        @event.listens_for(engine, "invalidate")
        def keep_place(_connection: object, entry: Any, _error: object) -> None:
            if ending := getattr(entry.driver_connection, "ending", None):
                entry.record_info["ending"] = ending

        @event.listens_for(engine, "handle_error")
        def choose_what_to_close(context: ExceptionContext) -> None:
            if context.sqlalchemy_exception:
                scrub(context.sqlalchemy_exception)
            if isinstance(context.original_exception, PoolerBusy):
                context.invalidate_pool_on_disconnect = False
            elif isinstance(context.original_exception, TurnedReadOnly) and context.connection:
                made = context.connection.info["made"]
                context.is_disconnect = monotonic() - made > RECONNECT_AFTER

    def refuse(self, ticket: Ticket) -> DatabaseUnavailable:
        unreported["database"] += 1
        if monotonic() - ticket.since >= self.settings.db_pool_timeout:
            return self.exhausted()
        return self.unavailable("pool", None)  # `serve` logs the shedding once

    def exhausted(self) -> DatabaseUnavailable:
        seconds = self.settings.db_pool_timeout
        cause = f"this worker's {self.size} connections were busy for {seconds:g} s"
        return self.unavailable("pool", cause)

    def unavailable(self, reason: str, cause: object) -> DatabaseUnavailable:
        UNAVAILABLE.labels(reason).inc()
        if cause:
            log.warning("%s", cause, extra={"reason": reason})
        handler = pools.running_handler()
        if handler and handler.may_have_stored():
            return self._unfinished(UNFINISHED)
        return self.error(REASONS[reason])

    def unknown(self, cause: object) -> OutcomeUnknown:
        UNAVAILABLE.labels("unknown").inc()
        log.error("%s", cause, extra={"reason": "unknown"})
        return self._unknown(UNKNOWN)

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
        if not isinstance(error, exc.DBAPIError):
            return
        if isinstance(error.orig, InDoubt):
            raise self.pool.unknown(error.orig) from error
        if reason := _reason_for(error):
            raise self.pool.unavailable(reason, error.orig) from error


def _reason_for(error: exc.DBAPIError) -> str | None:
    state = getattr(error.orig, "sqlstate", None) or ""
    if isinstance(error, exc.ProgrammingError):
        return None
    if isinstance(error.orig, PoolerBusy):
        return "pool"
    if isinstance(error.orig, TurnedReadOnly):
        return "read_only"
    if state in ("57014", "55P03"):
        return "statement"
    if state in ("40001", "40P01"):
        return "conflict"
    lost = error.connection_invalidated or state[:2] in ("08", "53", "57")
    if lost or (isinstance(error, exc.OperationalError) and error.statement is None):
        return "connection"
    return None


def _after_fork() -> None:
    global _in_use
    _in_use = memoryview(bytearray(8)).cast("d")  # the parent's is shared memory
    for pool in _pools:
        pool.start_again_in_child()


_pools = WeakSet[BasePool]()
os.register_at_fork(after_in_child=_after_fork)
