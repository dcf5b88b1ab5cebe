"""The way to the database: `fetch()` for one statement, and `transaction()` for more."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import TypeVarTuple, overload

from fastapi import FastAPI, HTTPException
from sqlalchemy import Executable, Row
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.sql.selectable import TypedReturnsRows

from headroom_runtime.postgres.async_pool import Pool
from headroom_runtime.postgres.pool import DatabaseUnavailable, Rows, Values

Ts = TypeVarTuple("Ts")


class Unavailable(HTTPException, DatabaseUnavailable):
    """A route answers it with 503. A script can catch it."""

    def __init__(self, text: str) -> None:
        super().__init__(503, text, {"Retry-After": "1"})


@cache
def get_pool() -> Pool:
    return Pool(Unavailable)


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
    pool = get_pool()  # it connects only when a request needs it
    yield
    await pool.engine.dispose()
    get_pool.cache_clear()


@overload
async def fetch(statement: TypedReturnsRows[*Ts], values: Values = None) -> Sequence[Row[*Ts]]: ...
@overload
async def fetch(statement: Executable, values: Values = None) -> Rows: ...
async def fetch(statement: Executable, values: Values = None) -> Rows:
    """Run one statement and commit it, in one round trip. It gives rows, not ORM objects."""
    return await get_pool().fetch(statement, values)


@asynccontextmanager
async def transaction() -> AsyncIterator[AsyncSession]:
    """It commits at its end, so before the reply is sent, and rolls back on an exception.

    It holds one of a few connections: do nothing slow in it, and do not nest it or `fetch` in it.
    """
    pool = get_pool()
    async with pool.turn(), AsyncSession(pool.engine, expire_on_commit=False) as session:
        yield session
        await session.commit()
