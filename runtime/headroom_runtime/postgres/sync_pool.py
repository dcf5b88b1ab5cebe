"""A worker's connections, for code that blocks. Under gevent each wait gives way to others."""

import queue
import select
from contextlib import suppress
from select import POLLIN, POLLOUT
from typing import Any, TypeVar

import psycopg
from gevent import get_hub
from gevent.hub import Waiter
from gevent.lock import Semaphore
from gevent.monkey import is_module_patched
from psycopg.waiting import Wait
from sqlalchemy import Executable, QueuePool, create_engine, event
from werkzeug.exceptions import InternalServerError

from headroom_runtime.admission.pools import BlockingPool
from headroom_runtime.config.versions import is_known
from headroom_runtime.postgres import pool
from headroom_runtime.postgres.driver.connection import WAKE_EVERY, Operation
from headroom_runtime.postgres.driver.cursor import PipelineConnection
from headroom_runtime.postgres.driver.fetch import SHORTCUTS
from headroom_runtime.postgres.driver.transactions import TrackingCursor
from headroom_runtime.postgres.pool import DatabaseUnavailable, OutcomeUnknown, Rows, Values
from headroom_runtime.postgres.settings import for_writable_host

T = TypeVar("T")

POLL_EVENTS = {Wait.R: POLLIN, Wait.W: POLLOUT, Wait.RW: POLLIN | POLLOUT}


class Unknown(InternalServerError, OutcomeUnknown):
    pass


class Unfinished(InternalServerError, DatabaseUnavailable):
    pass


class Cursor(TrackingCursor, psycopg.Cursor[Any]):
    pass


class Connection(PipelineConnection, psycopg.Connection[Any]):
    def wait(self, gen: Operation[T], *args: Any, **options: Any) -> T:
        if args or options:  # the caller has a timeout of its own
            return super().wait(gen, *args, **options)
        # psycopg's own loop works under gevent, but builds a poll object for each wait.
        operation = self.with_timeout(gen)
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

    def _ready(self, wanted: Wait) -> int:
        """Gives `wanted`, or 0 if that has not come in time. gevent numbers events alike."""
        hub = get_hub()
        waiter = Waiter(hub)
        ready, timer = hub.loop.io(self.pgconn.socket, wanted), hub.loop.timer(WAKE_EVERY)
        try:
            ready.start(waiter.switch, wanted)
            timer.start(waiter.switch, 0)
            return waiter.get()  # type: ignore[no-any-return]
        finally:
            ready.close()
            timer.close()

    def _poll(self, wanted: Wait) -> int:
        poller = select.poll()
        poller.register(self.pgconn.socket, POLL_EVENTS[wanted])
        return wanted if poller.poll(WAKE_EVERY * 1000) else 0

    def commit(self) -> None:
        if not self.is_idle():
            super().commit()

    def rollback(self) -> None:
        if not self.has_nothing_to_roll_back():
            super().rollback()


class LockFreeQueue:
    """A mixin for SQLAlchemy's queue, whose lock costs gevent a thirtieth of a small request."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.records = queue.SimpleQueue[object]()
        self.qsize = self.records.qsize

    def put(self, record: object, _block: bool) -> None:
        self.records.put(record)

    def get(self, block: bool, timeout: float | None = None) -> object:
        try:
            return self.records.get(block, timeout)
        except queue.Empty:
            return super().get(False)  # type: ignore[misc]  # it raises SQLAlchemy's own Empty


class Turn(pool.BaseTurn):
    def __enter__(self) -> None:
        if not self._enter():
            with self._waiting() as timeout:
                self.queue.wait(self.ticket, timeout)
        self.pool._shared.in_use[0] += 1


class Pool(pool.BasePool):
    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        super().__init__(error)
        self._unknown, self._unfinished = Unknown, Unfinished
        mixins = [LockFreeQueue] if is_known("sqlalchemy", SHORTCUTS) else []
        options = self._engine_options(QueuePool, *mixins)
        self.engine = create_engine("postgresql+psycopg://", **options)
        event.listen(self.engine, "do_connect", self._connect)
        self._add_engine(self.engine)

    def _new_queue(self) -> BlockingPool:
        waiters = BlockingPool("database", self.size, self.settings.db_pool_timeout)
        if is_module_patched("threading"):
            waiters.lock = Semaphore()  # the patched lock is this, wrapped in Python
        return waiters

    def _connect(self, _dialect: object, _entry: object, _args: object, options: Any) -> Connection:
        if writable := for_writable_host(options):
            with suppress(psycopg.OperationalError):  # a standby can still serve the reads
                return self._add_connection(Connection.connect(**writable, cursor_factory=Cursor))
        return self._add_connection(Connection.connect(**options, cursor_factory=Cursor))

    def fetch(self, statement: Executable, values: Values = None) -> Rows:
        """Run one statement, and commit it."""
        with self.turn():
            return self._fetcher.fetch(statement, values)

    def turn(self) -> Turn:
        """The right to one connection. Raises DatabaseUnavailable for what deserves a 503."""
        return Turn(self)
