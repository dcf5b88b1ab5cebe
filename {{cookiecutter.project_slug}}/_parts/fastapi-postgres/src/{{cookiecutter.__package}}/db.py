"""The way to the database: `async with transaction() as session:`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import FastAPI, HTTPException
from sqlalchemy.ext.asyncio import AsyncSession

from headroom_runtime.postgres.async_pool import Pool
from headroom_runtime.postgres.pool import DatabaseUnavailable


@cache
def get_pool() -> Pool:
    return Pool()


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
    pool = get_pool()  # it connects only when a request needs it
    yield
    await pool.engine.dispose()
    get_pool.cache_clear()


@asynccontextmanager
async def transaction() -> AsyncIterator[AsyncSession]:
    """It commits at its end, so before the reply is sent, and rolls back on an exception.

    It holds one of a few connections: do nothing slow in it, and do not nest it.
    """
    pool = get_pool()
    try:
        async with pool.turn(), AsyncSession(pool.engine, expire_on_commit=False) as session:
            yield session
            await session.commit()
    except DatabaseUnavailable as error:
        raise HTTPException(503, str(error), {"Retry-After": "1"}) from error
