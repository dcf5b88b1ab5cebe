"""A worker's connections, for code that blocks. Under gevent each wait gives way to others."""

import queue
import select
from math import inf
from typing import Any, TypeVar

import psycopg
from gevent.hub import Waiter
from gevent.lock import Semaphore
from gevent.monkey import is_module_patched
from gevent.socket import wait_read, wait_readwrite, wait_write
from psycopg.abc import PQGen
from psycopg.waiting import Wait
from sqlalchemy import Executable, create_engine, event
from sqlalchemy.util.queue import Empty, Full

from headroom_runtime.admission.line import Ticket
from headroom_runtime.admission.pools import BlockingPool
from headroom_runtime.diagnosis.accounts import Waiting
from headroom_runtime.postgres.connection import WAKE_EVERY, Observant
from headroom_runtime.postgres.cursor import Converting
from headroom_runtime.postgres.pool import (
    WAITING,
    BasePool,
    DatabaseUnavailable,
    InUse,
    Rows,
    Values,
    run_alone,
)

T = TypeVar("T")

# This and NothingYet are for code that imports them; `Connection` needs neither.
WAITS = {Wait.R: wait_read, Wait.W: wait_write, Wait.RW: wait_readwrite}


class NothingYet(Exception):
    """Not TimeoutError, which the app's own gevent.Timeout may raise."""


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
        except BaseException:
            self.interrupted()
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
        if not self.is_idle():
            super().rollback()


class Turns(BlockingPool):
    """`take` and `give_back` make it a semaphore that is first come, first served."""

    def __init__(self, count: int, limit: float = inf) -> None:
        super().__init__("database", count, limit)
        if is_module_patched("threading"):
            self.lock = Semaphore()  # the patched lock is this, wrapped in Python
        self._taken: list[Ticket] = []

    def take(self, timeout: float) -> bool:
        ticket, is_taken = Ticket(is_committed=True), False
        try:
            is_taken = self.enter(ticket) or self.wait(ticket, timeout)
        finally:
            (self._taken.append if is_taken else self.leave)(ticket)
        return is_taken

    def give_back(self) -> None:
        self.leave(self._taken.pop())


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
    _turns: Turns
    _spares = Spares

    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        super().__init__(error)
        self.engine = create_engine("postgresql+psycopg://", **self.engine_options)
        event.listen(self.engine, "do_connect", self._connect)
        self.guard(self.engine)
        self._turns = Turns(self.size, self.settings.db_pool_timeout)

    def _connect(self, _dialect: object, _entry: object, _args: object, options: Any) -> Connection:
        connection = Connection.connect(**options, cursor_factory=Cursor)
        connection.statement_timeout = self.settings.db_statement_timeout
        return connection

    def fetch(self, statement: Executable, values: Values = None) -> Rows:
        """Run one statement, and commit it, in one round trip."""
        with self.turn():
            return run_alone(self.engine, statement, values)

    def turn(self) -> "Turn":
        """The right to one connection. Raises DatabaseUnavailable for what deserves a 503."""
        return Turn(self)


class Turn(InUse):
    pool: Pool

    def __enter__(self) -> None:
        pool, turns = self.pool, self.pool._turns
        self.ticket = ticket = turns.ticket()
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
        self.pool._turns.leave(self.ticket)
        super().__exit__(kind, error, trace)
