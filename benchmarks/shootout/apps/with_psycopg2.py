"""Queries on psycopg2, from a pool that waits for a free connection; psycopg2's own raises."""

import os
import platform
import queue
import re
from functools import cache
from importlib import import_module
from typing import Any

from .books import POOL_SIZE, URL, Rows

if platform.python_implementation() == "PyPy":
    import_module("psycopg2cffi.compat").register()
if library := os.environ.get("YIELD_TO"):
    import_module(f"psycogreen.{library}").patch_psycopg()
psycopg2 = import_module("psycopg2")

# Each connection is opened on its first use, so after any fork.
_pool: "queue.Queue[Any]" = queue.Queue()
for _ in range(POOL_SIZE):
    _pool.put(None)


@cache
def _with_placeholders(sql: str) -> str:
    return re.sub(r"\$\d", "%s", sql)


def fetch(sql: str, *values: object) -> Rows:
    connection = _pool.get()
    try:
        if connection is None:
            connection = psycopg2.connect(URL)
            connection.autocommit = True  # one round trip, as with asyncpg
        with connection.cursor() as cursor:
            cursor.execute(_with_placeholders(sql), values)
            return list(cursor.fetchall())
    finally:
        _pool.put(connection)
