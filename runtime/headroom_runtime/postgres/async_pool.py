"""A worker's connections, for async code."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import psycopg
from fastapi import HTTPException
from psycopg.abc import PQGen
from psycopg.waiting import wait_async
from sqlalchemy import AsyncAdaptedQueuePool, Executable
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.util.queue import AsyncAdaptedQueue

from headroom_runtime.admission import pools
from headroom_runtime.admission.tasks import AsyncPool
from headroom_runtime.postgres.driver.connection import WAKE_EVERY
from headroom_runtime.postgres.driver.cursor import Converting
from headroom_runtime.postgres.driver.fetch import run_alone
from headroom_runtime.postgres.driver.transactions import Observant
from headroom_runtime.postgres.pool import (
    WAITING,
    BasePool,
    DatabaseUnavailable,
    OutcomeUnknown,
    Rows,
    Values,
)
from headroom_runtime.postgres.settings import for_writable_host
from headroom_runtime.telemetry.costs.accounts import Waiting

T = TypeVar("T")


class Failed(HTTPException):
    def __init__(self, text: str) -> None:
        super().__init__(500, text)


class Unknown(Failed, OutcomeUnknown):
    pass


class Unfinished(Failed, DatabaseUnavailable):
    pass


class Cursor(Observant, psycopg.AsyncCursor[Any]):
    pass


class Connection(Converting, psycopg.AsyncConnection[Any]):
    async def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        if args or options:  # the caller has a timeout of its own
            return await super().wait(gen, *args, **options)
        try:
            return await wait_async(self.watched(gen), self.pgconn.socket, WAKE_EVERY)
        except BaseException as error:
            self.interrupted(error)
            raise

    async def commit(self) -> None:
        if not self.is_idle():
            await super().commit()

    async def rollback(self) -> None:
        if not self.has_nothing_to_roll_back():
            await super().rollback()


class Pool(BasePool):
    _turns: AsyncPool
    _unknown, _unfinished = Unknown, Unfinished
    _kind, _spares = AsyncAdaptedQueuePool, AsyncAdaptedQueue

    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        super().__init__(error)
        self.engine_options["connect_args"]["async_creator_fn"] = self._connect
        self.engine = create_async_engine("postgresql+psycopg://", **self.engine_options)
        self.guard(self.engine.sync_engine)
        # A session that stays empty. It is SQLAlchemy's public door to its blocking interface.
        self._run_sync = AsyncSession().run_sync

    def _new_turns(self) -> AsyncPool:
        return AsyncPool("database", self.size, self.settings.db_pool_timeout)

    async def _connect(self, *args: Any, **options: Any) -> Connection:
        connection = None
        if writable := for_writable_host(options):
            with suppress(psycopg.OperationalError):  # a standby can still serve the reads
                connection = await Connection.connect(*args, **writable, cursor_factory=Cursor)
        connection = connection or await Connection.connect(*args, **options, cursor_factory=Cursor)
        self._adopt(connection)
        return connection

    def _when_done(self, future: Future[None], then: Callable[[object], None]) -> None:
        asyncio.wrap_future(future).add_done_callback(then)

    async def fetch(self, statement: Executable, values: Values = None) -> Rows:
        """Run one statement, and commit it."""
        engine = self.engine.sync_engine
        async with self.turn():
            return await self._run_sync(lambda _session: run_alone(engine, statement, values))

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """The right to one connection. Raises DatabaseUnavailable for what deserves a 503."""
        turns, ticket = self._turns, self._turns.ticket()
        handler = pools.running_handler() or pools.Handler()
        handler.open_transactions += 1
        try:
            if not turns.enter(ticket):
                with WAITING.track_inprogress(), Waiting("connection"):
                    if not await turns.wait(ticket, self.settings.db_pool_timeout):
                        raise self.refuse(ticket)
            with self.in_use():
                yield
        finally:
            handler.open_transactions -= 1
            turns.leave(ticket)
