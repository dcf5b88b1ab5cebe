"""A worker's connections, for code that blocks. Under gevent each wait gives way to others."""

import queue
import select
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from gevent.hub import Waiter
from gevent.lock import Semaphore
from gevent.monkey import is_module_patched
from psycopg.abc import PQGen
from psycopg.waiting import Wait
from sqlalchemy import Executable, create_engine, event
from sqlalchemy.util.queue import Empty, Full
from werkzeug.exceptions import InternalServerError

from headroom_runtime.admission.pools import BlockingPool
from headroom_runtime.postgres.driver.connection import WAKE_EVERY
from headroom_runtime.postgres.driver.cursor import Converting
from headroom_runtime.postgres.driver.fetch import run_alone
from headroom_runtime.postgres.driver.transactions import Observant
from headroom_runtime.postgres.pool import (
    WAITING,
    BasePool,
    DatabaseUnavailable,
    InUse,
    OutcomeUnknown,
    Rows,
    Values,
)
from headroom_runtime.postgres.settings import for_writable_host
from headroom_runtime.telemetry.costs.accounts import Waiting

T = TypeVar("T")


class Unknown(InternalServerError, OutcomeUnknown):
    pass


class Unfinished(InternalServerError, DatabaseUnavailable):
    pass


class Cursor(Observant, psycopg.Cursor[Any]):
    pass


class Connection(Converting, psycopg.Connection[Any]):
    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        if args or options:  # the caller has a timeout of its own
            return super().wait(gen, *args, **options)
        # psycopg's own loop works under gevent, but builds a poll object for each wait.
        operation = self.watched(gen)
        ready = self._ready if is_module_patched("socket") else self._poll
        try:
            wanted = next(operation)
            while True:
                wanted = operation.send(ready(wanted))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        except BaseException as error:
            self.interrupted(error)
            raise

    def _ready(self, wanted: int) -> int:
        """Gives `wanted`, or 0 if that has not come in time. gevent numbers events alike."""
        waiter = Waiter()
        loop = waiter.hub.loop
        ready, timer = loop.io(self.pgconn.socket, wanted), loop.timer(WAKE_EVERY)
        try:
            ready.start(waiter.switch, wanted)
            timer.start(waiter.switch, 0)
            return waiter.get()  # type: ignore[no-any-return]
        finally:
            ready.close()
            timer.close()

    def _poll(self, wanted: int) -> int:
        events = select.POLLIN * bool(wanted & Wait.R) | select.POLLOUT * bool(wanted & Wait.W)
        poller = select.poll()
        poller.register(self.pgconn.socket, events)
        return wanted if poller.poll(WAKE_EVERY * 1000) else 0

    def commit(self) -> None:
        if not self.is_idle():
            super().commit()

    def rollback(self) -> None:
        if not self.has_nothing_to_roll_back():
            super().rollback()


class Spares:
    """SQLAlchemy's own queue has a lock that costs gevent a thirtieth of a small request."""

    def __init__(self, maxsize: int, use_lifo: bool) -> None:
        self.maxsize, self.use_lifo, self.records = maxsize, use_lifo, queue.SimpleQueue[object]()
        self.qsize = self.records.qsize

    def put(self, record: object, _block: bool) -> None:
        if self.qsize() >= self.maxsize:
            raise Full
        self.records.put(record)

    def get(self, block: bool, timeout: float | None = None) -> object:
        try:
            return self.records.get(block, timeout)
        except queue.Empty:
            raise Empty from None


class Pool(BasePool):
    _turns: BlockingPool
    _unknown, _unfinished = Unknown, Unfinished
    _spares = Spares

    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        super().__init__(error)
        self.engine = create_engine("postgresql+psycopg://", **self.engine_options)
        event.listen(self.engine, "do_connect", self._connect)
        self.guard(self.engine)

    def _new_turns(self) -> BlockingPool:
        turns = BlockingPool("database", self.size, self.settings.db_pool_timeout)
        if is_module_patched("threading"):
            turns.lock = Semaphore()  # the patched lock is this, wrapped in Python
        return turns

    def _connect(self, _dialect: object, _entry: object, _args: object, options: Any) -> Connection:
        connection = None
        if writable := for_writable_host(options):
            with suppress(psycopg.OperationalError):  # a standby can still serve the reads
                connection = Connection.connect(**writable, cursor_factory=Cursor)
        connection = connection or Connection.connect(**options, cursor_factory=Cursor)
        self._adopt(connection)
        return connection

    def fetch(self, statement: Executable, values: Values = None) -> Rows:
        """Run one statement, and commit it."""
        with self.turn():
            return run_alone(self.engine, statement, values)

    def turn(self) -> "Turn":
        """The right to one connection. Raises DatabaseUnavailable for what deserves a 503."""
        return Turn(self)


class Turn(InUse):
    pool: Pool

    def __enter__(self) -> None:
        pool, turns = self.pool, self.pool._turns
        ticket = turns.ticket()
        self.turns, self.ticket = turns, ticket  # a forked child's pool gets other turns
        try:
            if not turns.enter(ticket):
                with WAITING.track_inprogress(), Waiting("connection"):
                    if not turns.wait(ticket, pool.settings.db_pool_timeout):
                        raise pool.refuse(ticket)
        except BaseException:
            turns.leave(ticket)
            raise
        super().__enter__()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.turns.leave(self.ticket)
        super().__exit__(kind, error, trace)
