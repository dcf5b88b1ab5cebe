"""Queries on asyncpg, from its own pool."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

import asyncpg

from .books import POOL_SIZE, URL, Rows

_pool: Any = None


async def connect(*_: object) -> None:
    global _pool
    folder = parse_qs(urlsplit(URL).query)["host"][0]  # asyncpg misses it when the URL has a port
    _pool = await asyncpg.create_pool(
        URL, host=folder, min_size=POOL_SIZE, max_size=POOL_SIZE, reset=_leave
    )


async def _leave(_connection: object) -> None:
    """The default reset is a second round trip for each query, which psycopg2 does not make."""


async def fetch(sql: str, *values: object) -> Rows:
    return list(await _pool.fetch(sql, *values))
