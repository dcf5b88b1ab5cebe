"""Bring the database up to date. Any number may run at once: they take turns."""

import argparse
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, create_engine, event
from sqlalchemy.exc import DBAPIError

from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres import drop_order
from headroom_runtime.postgres.history import History
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.project import find_project

log = logging.getLogger("migrate")

LOCK = int.from_bytes(b"migrate")
# While an ALTER waits for a table, every query on that table waits behind it.
LOCK_TIMEOUT = "5s"

drop_order.install()  # here, as every migrations/env.py imports this


def alembic_config() -> Config:
    return Config(toml_file=find_project().root / "pyproject.toml")


@contextmanager
def sole_connection() -> Iterator[Connection]:
    """For migrations/env.py. The lock is a second connection's transaction, as a session's lock
    would be lost behind PgBouncer."""
    options = DatabaseSettings.load().connect_args()
    engine = create_engine("postgresql+psycopg://", connect_args=options, poolclass=NullPool)
    with engine.connect().execution_options(isolation_level="READ COMMITTED") as holder:
        if not _try_lock(holder):
            log.info("Waiting for another migration to end")
            # Polled, since a query that waits would deadlock with CREATE INDEX CONCURRENTLY.
            while not _try_lock(holder):
                time.sleep(0.2)
        with engine.connect() as connection:
            event.listen(connection, "begin", _limit_lock_waits)
            yield connection


def _try_lock(holder: Connection) -> bool:
    holder.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    if holder.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({LOCK})").scalar():
        return True
    holder.rollback()
    return False


def _limit_lock_waits(connection: Connection) -> None:
    connection.connection.cursor().execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'")


def _upgrade(config: Config) -> str:
    history = History(config)
    try:
        command.upgrade(config, "head")
    except CommandError:
        if not (ahead := ", ".join(history.revisions_ahead())):
            raise
        return f"The database is ahead of this code, at {ahead}, so it is left as it is"
    history.record()
    return "The database is up to date"


def main() -> int:
    argparse.ArgumentParser(prog="migrate", description=__doc__).parse_args()
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    for name in ("migrate", "alembic.runtime.migration"):
        logging.getLogger(name).setLevel("INFO")
    # Alembic also narrates its own set-up.
    logging.getLogger("alembic.runtime.migration").addFilter(
        lambda record: not record.getMessage().startswith(("Context impl", "Will assume"))
    )
    try:
        log.info("%s", _upgrade(alembic_config()))
    except (ConfigError, CommandError, DBAPIError) as error:
        print(f"migrate: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0
