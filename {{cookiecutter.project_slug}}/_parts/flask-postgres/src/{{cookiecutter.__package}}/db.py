"""The way to the database: `fetch()` for one statement, and `transaction()` for more."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVarTuple, overload

from sqlalchemy import Executable, Row
from sqlalchemy.orm import Session
from sqlalchemy.sql.selectable import TypedReturnsRows
from werkzeug.exceptions import ServiceUnavailable

from headroom_runtime.postgres.pool import DatabaseUnavailable, Rows, Values
from headroom_runtime.postgres.sync_pool import Pool

Ts = TypeVarTuple("Ts")


class Unavailable(ServiceUnavailable, DatabaseUnavailable):
    """A route answers it with 503. A script can catch it."""

    def __init__(self, text: str) -> None:
        super().__init__(text, retry_after=1)


@cache
def get_pool() -> Pool:
    return Pool(Unavailable)


@overload
def fetch(statement: TypedReturnsRows[*Ts], values: Values = None) -> Sequence[Row[*Ts]]: ...
@overload
def fetch(statement: Executable, values: Values = None) -> Rows: ...
def fetch(statement: Executable, values: Values = None) -> Rows:
    """Run one statement and commit it, in one round trip. It gives rows, not ORM objects."""
    return get_pool().fetch(statement, values)


@contextmanager
def transaction() -> Iterator[Session]:
    """It commits at its end, so before the reply is sent, and rolls back on an exception.

    It holds one of a few connections: do nothing slow in it, and do not nest it or `fetch` in it.
    """
    pool = get_pool()
    with pool.turn(), Session(pool.engine, expire_on_commit=False) as session:
        yield session
        session.commit()
