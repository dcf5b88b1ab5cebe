"""The way to the database: `with transaction() as session:`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from sqlalchemy.orm import Session
from werkzeug.exceptions import ServiceUnavailable

from headroom_runtime.postgres.pool import DatabaseUnavailable
from headroom_runtime.postgres.sync_pool import Pool


@cache
def get_pool() -> Pool:
    return Pool()


@contextmanager
def transaction() -> Iterator[Session]:
    """It commits at its end, so before the reply is sent, and rolls back on an exception.

    It holds one of a few connections: do nothing slow in it, and do not nest it.
    """
    pool = get_pool()
    try:
        with pool.turn(), Session(pool.engine, expire_on_commit=False) as session:
            yield session
            session.commit()
    except DatabaseUnavailable as error:
        raise ServiceUnavailable(str(error), retry_after=1) from error
