"""A worker's connections, for async code."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from sqlalchemy.ext.asyncio import create_async_engine

from headroom_runtime.postgres.connection import WAKE_EVERY, Guarded, ServerSilent
from headroom_runtime.postgres.pool import WAITING, BasePool

T = TypeVar("T")


class Connection(Guarded, psycopg.AsyncConnection[Any]):
    async def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        if args or options:  # the caller has a timeout of its own
            return await super().wait(gen, *args, **options)
        try:
            return await super().wait(self.watched(gen), WAKE_EVERY)
        except ServerSilent:
            self.pgconn.finish()
            raise


class Pool(BasePool):
    def __init__(self) -> None:
        super().__init__()
        self.engine_options["connect_args"]["async_creator_fn"] = Connection.connect
        self.engine = create_async_engine("postgresql+psycopg://", **self.engine_options)
        self.guard(self.engine.sync_engine)
        # First come, first served, which SQLAlchemy's own wait is not.
        self._turns = asyncio.Semaphore(self.size)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """The right to one connection. Raises DatabaseUnavailable for what deserves a 503."""
        await (self._wait() if self._turns.locked() else self._turns.acquire())
        try:
            with self.in_use():
                yield
        finally:
            self._turns.release()

    async def _wait(self) -> None:
        try:
            with WAITING.track_inprogress():
                async with asyncio.timeout(self.settings.db_pool_timeout):
                    await self._turns.acquire()
        except TimeoutError:
            raise self.exhausted() from None
