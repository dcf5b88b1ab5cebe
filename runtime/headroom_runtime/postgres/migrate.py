"""Bring the database up to date. Any number may run at once: they take turns."""

import argparse
import logging
import os
import re
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, create_engine, event, text
from sqlalchemy.exc import DBAPIError

from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres.driver.connection import client_check
from headroom_runtime.postgres.revisions import drop_order
from headroom_runtime.postgres.revisions.history import History
from headroom_runtime.postgres.settings import DatabaseSettings, for_writable_host
from headroom_runtime.project import Project, find_project, with_dotenv
from headroom_runtime.redaction.messages import without_values

log = logging.getLogger("migrate")

LOCK = int.from_bytes(b"migrate")
TRY_LOCK_EVERY = 0.2
# While an ALTER waits for a table, every query on that table waits behind it.
LOCK_TIMEOUT = "5s"
INDEX_IF_MISSING = re.compile(
    r'(?i)\s*CREATE\s+(?:UNIQUE\s+)?INDEX\s+CONCURRENTLY\s+IF\s+NOT\s+EXISTS\s+("[^"]+"|\w+)'
)
INVALID_INDEX = text("""SELECT indexrelid::regclass FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE relname = (parse_ident(:name))[1] AND NOT indisvalid""")


def alembic_config() -> Config:
    return Config(toml_file=find_project().root / "pyproject.toml")


@contextmanager
def sole_connection() -> Iterator[Connection]:
    """For migrations/env.py. The lock is a second connection's transaction, as a session's lock
    would be lost behind PgBouncer."""
    drop_order.install()  # here, as every migrations/env.py calls this
    options = DatabaseSettings.load().connect_args()
    options = for_writable_host(options) or options
    engine = create_engine("postgresql+psycopg://", connect_args=options, poolclass=NullPool)
    with engine.connect().execution_options(isolation_level="READ COMMITTED") as holder:
        if not _try_lock(holder):
            log.info("Waiting for another migration to end")
            # Polled, since a query that waits would deadlock with CREATE INDEX CONCURRENTLY.
            while not _try_lock(holder):
                time.sleep(TRY_LOCK_EVERY)
        with engine.connect() as connection:
            limits = "; ".join(f"SET LOCAL {limit}" for limit in _limits(connection))
            event.listen(connection, "begin", lambda each: each.connection.cursor().execute(limits))
            event.listen(connection, "after_cursor_execute", _refuse_half_built_index)
            yield connection


def _try_lock(holder: Connection) -> bool:
    holder.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    if holder.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({LOCK})").scalar():
        return True
    holder.rollback()
    return False


def _limits(connection: Connection) -> list[str]:
    """Those that each transaction sets. One of them ends a statement if `migrate` is killed."""
    limits = [f"lock_timeout = '{LOCK_TIMEOUT}'"]
    driver: Any = connection.connection.driver_connection
    pid, build = connection.exec_driver_sql("SELECT pg_backend_pid(), version()").one()
    if check := client_check(driver.info.server_version, build):
        limits.append(check)
        if pid == driver.info.backend_pid:  # a pooler would pass it on to other clients
            connection.exec_driver_sql(f"SET {check}")  # for work outside a transaction
    connection.commit()
    return limits


def _refuse_half_built_index(connection: Connection, _: object, statement: str, *__: Any) -> None:
    """A concurrent build that fails leaves one, which IF NOT EXISTS takes for the real thing."""
    created = INDEX_IF_MISSING.match(statement)
    if created and (index := connection.scalar(INVALID_INDEX, {"name": created[1]})):
        raise CommandError(
            f"an earlier run left the index {index} half built; run "
            f"`DROP INDEX CONCURRENTLY {index}`, and then `migrate` again"
        )


def _upgrade(config: Config) -> str:
    history = History(config)
    try:
        command.upgrade(config, "head")
    except CommandError:
        if not (ahead := ", ".join(history.revisions_ahead())):
            raise
        return f"The database is ahead of this code, at {ahead}, so it is left as it is"
    history.confirm_and_record()
    return "The database is up to date"


def _run_own(project: Project, own_command: str) -> int:
    """It finds the service's programs first, and gets the settings that `serve` would."""
    environ = with_dotenv(project.root, os.environ)
    environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    with sole_connection():
        return subprocess.run(own_command, shell=True, cwd=project.root, env=environ).returncode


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
        if (project := find_project()).migrate:
            return 1 if _run_own(project, project.migrate) else 0
        log.info("%s", _upgrade(alembic_config()))
    except (ConfigError, CommandError, DBAPIError) as error:
        print(without_values(f"migrate: {error}", error), file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except Exception as error:
        print(without_values(traceback.format_exc(), error), file=sys.stderr)
        return 1
    return 0
