"""What both kinds of pool share: their size, their queue, their errors and their metrics."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from math import inf
from threading import Lock
from time import monotonic
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

from prometheus_client import Counter, Gauge
from sqlalchemy import Engine, QueuePool, Row, event, exc
from sqlalchemy.orm import Session

from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Pool, running_handler
from headroom_runtime.postgres.driver import transactions
from headroom_runtime.postgres.driver.connection import PoolerBusy, TimeoutConnection
from headroom_runtime.postgres.driver.fetch import Fetcher, mark_last_transaction
from headroom_runtime.postgres.driver.listeners import listen_to
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.telemetry.costs.accounts import Waiting
from headroom_runtime.telemetry.metrics.cells import unshared_cell, worker_cells

log = logging.getLogger("database")
C = TypeVar("C", bound=TimeoutConnection)

Values: TypeAlias = Mapping[str, Any] | None
Rows: TypeAlias = Sequence[Row[*tuple[Any, ...]]]

REASONS = {
    "pool": "No database connection became free in time; try again shortly",
    "statement": "The database took too long; try again shortly",
    "conflict": "The request conflicted with another; try again",
    "read_only": "The database takes no writes for now; try again shortly",
    "connection": "The database cannot be reached; try again shortly",
}
UNKNOWN = "The database stopped answering, so it is unknown whether the change was stored"
UNFINISHED = "The database failed after part of this request's work may have been stored"
QUERY_CANCELED, LOCK_NOT_AVAILABLE = "57014", "55P03"
SERIALIZATION_FAILURE, DEADLOCK = "40001", "40P01"
OUTAGES = ("08", "53", "57")  # the SQLSTATE classes of connections, resources and shutdowns
IN_USE = "db_pool_in_use", "Transactions running"


class DatabaseUnavailable(Exception):
    """The transaction stored nothing. Its text is safe to show to clients."""


class OutcomeUnknown(Exception):
    """The transaction may have been stored, so a retry could store it twice."""


class Shared:
    """What all pools of a process have in common: the metrics, and the hooks."""

    def __init__(self) -> None:
        gauge = partial(Gauge, multiprocess_mode="livesum")
        self.size = gauge("db_pool_size", "Connections allowed")
        self.waiting = gauge("db_pool_waiting", "Requests waiting for a connection")
        gauge(*IN_USE).set_function(lambda: self.in_use[0])  # for a process that is no worker
        # Written directly, as the gauge's own methods would cost a thirtieth of a small request.
        is_served = "HEADROOM_RUN_DIR" in os.environ
        self.in_use = worker_cells().gauge(*IN_USE) if is_served else unshared_cell()
        meaning = "Queries that were given up while they ran, and cancelled"
        self.abandoned = Counter("db_abandoned", meaning)
        meaning = "Transactions that the database did not finish"
        self.unavailable = Counter("db_unavailable", meaning, ["reason"])
        for reason in (*REASONS, "unknown"):
            self.unavailable.labels(reason)  # a series that starts at 0 shows its first rise
        self.pools = WeakSet[BasePool]()
        os.register_at_fork(after_in_child=self._reset_in_child)
        event.listen(Session, "after_begin", mark_last_transaction)

    def _reset_in_child(self) -> None:
        self.in_use = unshared_cell()  # the parent's is shared memory
        for pool in self.pools:
            pool._reset_in_child()


_shared = cache(Shared)
_shared_lock = Lock()  # two threads may each make a pool, and a metric can be made only once


class BasePool:
    """Lazy: the service starts without the database, and connects as requests need it."""

    _new_queue: Callable[..., Pool]
    # Both are the framework's 500, as a 503 would invite a retry.
    _unknown: Callable[[str], OutcomeUnknown]
    _unfinished: Callable[[str], DatabaseUnavailable]

    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        self.error, self.settings = error, DatabaseSettings.load()
        self.size = self._share()
        self._connections = WeakSet[TimeoutConnection]()
        with _shared_lock:
            self._shared = _shared()
        self._shared.size.set(self.size)

    def _share(self) -> int:
        slot, _, workers = os.environ.get("HEADROOM_WORKER", "0/1").partition("/")
        return self.settings.pool_size(int(workers), int(slot))

    def join_worker(self) -> None:
        """Under PRELOAD, gunicorn's master made this pool, with another worker's share."""
        connections: Any = self._engine.pool
        self.size = connections._pool.maxsize = self._share()
        self._reset_in_child()  # which makes SQLAlchemy's pool anew, at that size
        self._shared.size.set(self.size)
        self._shared.in_use = worker_cells().gauge(*IN_USE)

    def _engine_options(self, base: type[QueuePool], *queue_mixins: type) -> dict[str, Any]:
        hold_slot = self._hold_slot

        class Idle(*queue_mixins, base._queue_class):  # type: ignore[misc, name-defined]
            """SQLAlchemy would at once open a new connection in the place of one given up."""

            def put(self, record: Any, block: bool) -> None:
                if ending := record.record_info.pop("ending", None):
                    hold_slot(ending, partial(super().put, record, block))
                else:
                    record.info["returned"] = monotonic()
                    super().put(record, block)

        members = {"_queue_class": Idle, "__module__": base.__module__}
        return {
            "connect_args": self.settings.connect_args(),
            "poolclass": type(base.__name__, (base,), members),  # its logger has the same names
            "pool_size": self.size,
            "max_overflow": 0,
            "pool_timeout": self.settings.db_pool_timeout,
            "pool_reset_on_return": None,  # a listener rolls back
            "pool_recycle": 600,  # follows a host name that has moved to a new primary
            "hide_parameters": True,  # keeps users' data out of tracebacks
        }

    def _hold_slot(self, ending: Future[None], put_back: Callable[[], None]) -> None:
        def release(_ended: object) -> None:
            put_back()
            self._shared.in_use[0] -= 1
            self._queue.leave(ticket)

        self._queue.seize(ticket := Ticket("given up"))
        self._shared.in_use[0] += 1
        self._shared.abandoned.inc()
        self._when_done(ending, release)

    def _when_done(self, future: Future[None], then: Callable[[object], None]) -> None:
        future.add_done_callback(then)

    def _add_engine(self, engine: Engine) -> None:
        self._engine, self._queue, self._fetcher = engine, self._new_queue(), Fetcher(engine)
        listen_to(engine)
        self._shared.pools.add(self)

    def _add_connection(self, connection: C) -> C:
        connection.statement_timeout = self.settings.db_statement_timeout
        self._connections.add(connection)
        return connection

    def _reset_in_child(self) -> None:
        """Two processes on one socket would read each other's rows."""
        for connection in self._connections:
            connection.disown()
        self._engine.dispose(close=False)
        self._queue = self._new_queue()

    def _exhausted(self) -> DatabaseUnavailable:
        seconds = self.settings.db_pool_timeout
        cause = f"this worker's {self.size} connections were busy for {seconds:g} s"
        return self._unavailable("pool", cause)

    def _unavailable(self, reason: str, cause: object) -> DatabaseUnavailable:
        self._shared.unavailable.labels(reason).inc()
        if cause:
            log.warning("%s", cause, extra={"reason": reason})
        handler = running_handler()
        if handler and handler.may_have_stored():
            return self._unfinished(UNFINISHED)
        return self.error(REASONS[reason])

    def _translate(self, error: BaseException) -> None:
        """Raises one of our two errors in its place, if the database is at fault."""
        if isinstance(error, exc.TimeoutError):
            raise self._exhausted() from None
        if not isinstance(error, exc.DBAPIError):
            return
        if isinstance(error.orig, transactions.InDoubt):
            self._shared.unavailable.labels("unknown").inc()
            log.error("%s", error.orig, extra={"reason": "unknown"})
            raise self._unknown(UNKNOWN) from error
        if reason := _reason_for(error):
            raise self._unavailable(reason, error.orig) from error


class BaseTurn:
    """The right to one connection. A class, as a generator would cost a fiftieth of a request."""

    queue: Any

    def __init__(self, pool: BasePool) -> None:
        self.pool = pool

    def _enter(self) -> bool:
        """Whether a connection is free at once."""
        self.queue = self.pool._queue  # kept, as a forked child's pool gets another
        self.ticket = self.queue.ticket()
        return bool(self.queue.enter(self.ticket))

    @contextmanager
    def _waiting(self) -> Iterator[float]:
        """Gives the longest wait. Raises if the ticket was not admitted."""
        pool, timeout, began = self.pool, self.pool.settings.db_pool_timeout, monotonic()
        try:
            with pool._shared.waiting.track_inprogress(), Waiting("connection"):
                yield timeout if self.ticket.is_committed else inf  # or the queue decides
            if not self.ticket.is_admitted:
                self.queue.unreported += 1
                if monotonic() - began >= timeout:
                    raise pool._exhausted()
                raise pool._unavailable("pool", None)  # `serve` logs the shedding once
        except BaseException:
            self.queue.leave(self.ticket)
            raise

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.queue.leave(self.ticket)
        self.pool._shared.in_use[0] -= 1
        if error is not None:
            self.pool._translate(error)


def _reason_for(error: exc.DBAPIError) -> str | None:
    state = getattr(error.orig, "sqlstate", None) or ""
    if isinstance(error, exc.ProgrammingError):
        return None
    if isinstance(error.orig, PoolerBusy):
        return "pool"
    if isinstance(error.orig, transactions.TurnedReadOnly):
        return "read_only"
    if state in (QUERY_CANCELED, LOCK_NOT_AVAILABLE):
        return "statement"
    if state in (SERIALIZATION_FAILURE, DEADLOCK):
        return "conflict"
    lost = error.connection_invalidated or state.startswith(OUTAGES)
    if lost or (isinstance(error, exc.OperationalError) and error.statement is None):
        return "connection"
    return None
