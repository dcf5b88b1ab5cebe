"""Tell a database that is ahead of this code from one that has gone another way.

Alembic stores only the last revision. So `migrate` lists them all in the comment of its table.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, MetaData, Table, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import SetTableComment

PREFIX = "Applied revisions: "


class History:
    def __init__(self, config: Config) -> None:
        self.config, self.scripts = config, ScriptDirectory.from_config(config)
        self.known = [script.revision for script in self.scripts.walk_revisions()]

    def record(self) -> None:
        def write(connection: Connection, table: Table, current: set[str]) -> None:
            # A newer `migrate` may have run since, and another role may own the table.
            if current and current <= set(self.known):
                table.comment = PREFIX + " ".join(self.known)
                with suppress(DBAPIError):
                    connection.execute(SetTableComment(table))
                    connection.commit()

        self._visit(write)

    def revisions_ahead(self) -> set[str]:
        """Raises if the database is also known to lack some of this code's."""
        ahead: set[str] = set()

        def read(connection: Connection, table: Table, current: set[str]) -> None:
            ahead.update(current - set(self.known))
            if not ahead:
                return
            comment = inspect(connection).get_table_comment(table.name, table.schema)["text"]
            applied = (comment or "").removeprefix(PREFIX).split()
            missing = [revision for revision in self.known if revision not in applied]
            if missing and current <= set(applied):
                raise CommandError(
                    f"the database is at {', '.join(ahead)}, which this code does not have, and "
                    f"lacks this code's {', '.join(missing)}. Bring that migration's file back "
                    "and run `alembic merge heads`, or check DATABASE_URL"
                )

        self._visit(read)
        return ahead

    def _visit(self, visit: Callable[[Connection, Table, set[str]], None]) -> None:
        """Through migrations/env.py, which may have moved the table."""

        def no_steps(current: tuple[str, ...], context: MigrationContext) -> list[Any]:
            table = Table(context.version_table, MetaData(), schema=context.version_table_schema)
            if context.connection:
                visit(context.connection, table, set(current))
            return []

        with EnvironmentContext(self.config, self.scripts, fn=no_steps, dont_mutate=True):
            self.scripts.run_env()
