"""A worker's connections, for code that blocks. Under gevent each wait gives way to others."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock
from typing import Any, TypeVar

import psycopg
from gevent.socket import wait_read, wait_readwrite, wait_write
from psycopg.abc import PQGen
from psycopg.waiting import Ready, Wait
from sqlalchemy import create_engine, event

from headroom_runtime.postgres.connection import WAKE_EVERY, Guarded, ServerSilent
from headroom_runtime.postgres.pool import WAITING, BasePool

T = TypeVar("T")

WAITS = {Wait.R: wait_read, Wait.W: wait_write, Wait.RW: wait_readwrite}


class NothingYet(Exception):
    """Not TimeoutError, which the app's own gevent.Timeout may raise."""


class Connection(Guarded, psycopg.Connection[Any]):
    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        if args or options:  # the caller has a timeout of its own
            return super().wait(gen, *args, **options)
        # psycopg's own loop works under gevent, but builds a poll object for each wait.
        operation = self.watched(gen)
        try:
            wanted = next(operation)
            while True:
                try:
                    WAITS[wanted](self.pgconn.socket, WAKE_EVERY, NothingYet)
                except NothingYet:
                    wanted = operation.send(Ready.NONE)
                else:
                    wanted = operation.send(int(wanted))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        except ServerSilent:
            self.pgconn.finish()
            raise


class Turns:
    """A semaphore that is first come, first served, which gevent's and SQLAlchemy's are not."""

    def __init__(self, count: int) -> None:
        self.free, self.lock = count, Lock()
        self.waiting: deque[Event] = deque()

    def take(self, timeout: float) -> bool:
        with self.lock:
            if self.free:
                self.free -= 1
                return True
            self.waiting.append(turn := Event())
        try:
            with WAITING.track_inprogress():
                if turn.wait(timeout):
                    return True
        except BaseException:
            self._leave(turn)
            raise
        self._leave(turn)
        return False

    def give_back(self) -> None:
        with self.lock:
            if self.waiting:
                self.waiting.popleft().set()
            else:
                self.free += 1

    def _leave(self, turn: Event) -> None:
        with self.lock:
            if not turn.is_set():
                return self.waiting.remove(turn)
        self.give_back()  # it came at the last moment


class Pool(BasePool):
    def __init__(self) -> None:
        super().__init__()
        self.engine = create_engine("postgresql+psycopg://", **self.engine_options)
        event.listen(self.engine, "do_connect", _connect)
        self.guard(self.engine)
        self._turns = Turns(self.size)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The right to one connection. Raises DatabaseUnavailable for what deserves a 503."""
        if not self._turns.take(self.settings.db_pool_timeout):
            raise self.exhausted()
        try:
            with self.in_use():
                yield
        finally:
            self._turns.give_back()


def _connect(_dialect: object, _entry: object, _args: object, options: Any) -> Connection:
    return Connection.connect(**options)
