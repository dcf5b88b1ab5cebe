"""A worker's connections, for async code."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from fastapi import HTTPException
from psycopg.waiting import wait_async
from sqlalchemy import AsyncAdaptedQueuePool, Executable
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from headroom_runtime.admission import pools
from headroom_runtime.admission.async_pool import AsyncPool
from headroom_runtime.postgres import pool
from headroom_runtime.postgres.driver.connection import WAKE_EVERY, Operation
from headroom_runtime.postgres.driver.cursor import PipelineConnection
from headroom_runtime.postgres.driver.transactions import TrackingCursor
from headroom_runtime.postgres.pool import DatabaseUnavailable, OutcomeUnknown, Rows, Values
from headroom_runtime.postgres.settings import for_writable_host

T = TypeVar("T")


class Unknown(HTTPException, OutcomeUnknown):
    pass


class Unfinished(HTTPException, DatabaseUnavailable):
    pass


class Cursor(TrackingCursor, psycopg.AsyncCursor[Any]):
    pass


class Connection(PipelineConnection, psycopg.AsyncConnection[Any]):
    async def wait(self, gen: Operation[T], *args: Any, **options: Any) -> T:
        if args or options:  # the caller has a timeout of its own
            return await super().wait(gen, *args, **options)
        try:
            return await wait_async(self.with_timeout(gen), self.pgconn.socket, WAKE_EVERY)
        except BaseException as error:
            self.interrupted(error)
            raise

    async def commit(self) -> None:
        if not self.is_idle():
            await super().commit()

    async def rollback(self) -> None:
        if not self.has_nothing_to_roll_back():
            await super().rollback()


class Turn(pool.BaseTurn):
    async def __aenter__(self) -> None:
        self.handler = pools.running_handler() or pools.Handler()
        self.handler.open_transactions += 1
        try:
            if not self._enter():
                with self._waiting() as timeout:
                    await self.queue.wait(self.ticket, timeout)
        except BaseException:
            self.handler.open_transactions -= 1
            raise
        self.pool._shared.in_use[0] += 1

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self.__exit__(kind, error, trace)
        finally:
            self.handler.open_transactions -= 1


class Pool(pool.BasePool):
    def __init__(self, error: type[DatabaseUnavailable] = DatabaseUnavailable) -> None:
        super().__init__(error)
        self._unknown, self._unfinished = partial(Unknown, 500), partial(Unfinished, 500)
        options = self._engine_options(AsyncAdaptedQueuePool)
        options["connect_args"]["async_creator_fn"] = self._connect
        self.engine = create_async_engine("postgresql+psycopg://", **options)
        self._add_engine(self.engine.sync_engine)
        # A session that stays empty. It is SQLAlchemy's public way to its blocking interface.
        self._run_sync = AsyncSession().run_sync

    def _new_queue(self) -> AsyncPool:
        return AsyncPool("database", self.size, self.settings.db_pool_timeout)

    async def _connect(self, *args: Any, **options: Any) -> Connection:
        connect = partial(Connection.connect, *args, cursor_factory=Cursor)
        if writable := for_writable_host(options):
            with suppress(psycopg.OperationalError):  # a standby can still serve the reads
                return self._add_connection(await connect(**writable))
        return self._add_connection(await connect(**options))

    def _when_done(self, future: Future[None], then: Callable[[object], None]) -> None:
        asyncio.wrap_future(future).add_done_callback(then)

    async def fetch(self, statement: Executable, values: Values = None) -> Rows:
        """Run one statement, and commit it."""
        async with self.turn():
            return await self._run_sync(lambda _session: self._fetcher.fetch(statement, values))

    def turn(self) -> Turn:
        """The right to one connection. Raises DatabaseUnavailable for what deserves a 503."""
        return Turn(self)
