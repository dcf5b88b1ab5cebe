"""Tell a database that is ahead of this code from one that has gone another way.

Alembic stores only the last revision. So `migrate` lists them all in the comment of its table,
the last one first.
"""

import logging
from collections.abc import Callable
from typing import Any

from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, MetaData, Table, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import SetTableComment

log = logging.getLogger("migrate")

PREFIX = "Applied revisions: "


class History:
    def __init__(self, config: Config) -> None:
        self.config, self.scripts = config, ScriptDirectory.from_config(config)
        self.known = [script.revision for script in self.scripts.walk_revisions()]

    def confirm_and_record(self) -> None:
        """Raises if the upgrade was not stored."""

        def write(connection: Connection, table: Table, current: set[str]) -> None:
            if current - set(self.known):  # a newer `migrate` has run since
                return
            if current != set(self.scripts.get_heads()):
                raise CommandError(
                    "the migrations ran, but were not committed. If migrations/env.py runs a "
                    "statement of its own, call `connection.commit()` after it"
                )
            if not current:
                return
            table.comment = PREFIX + " ".join(self.known)
            try:
                connection.execute(SetTableComment(table))
                connection.commit()
            except DBAPIError as error:  # another role may own the table
                log.warning(
                    "The applied revisions are not recorded, so the `migrate` of an earlier "
                    "release will refuse this database: %s",
                    error.orig,
                )

        self._visit(write)

    def revisions_ahead(self) -> set[str]:
        """Raises unless the database is known to have all of this code's too."""
        ahead: set[str] = set()

        def read(connection: Connection, table: Table, current: set[str]) -> None:
            ahead.update(current - set(self.known))
            if not ahead:
                return
            comment = inspect(connection).get_table_comment(table.name, table.schema)["text"] or ""
            applied = comment.removeprefix(PREFIX).split() if comment.startswith(PREFIX) else []
            place = f"the database is at {', '.join(ahead)}, which this code does not have"
            if current != set(applied[:1]):  # no list, or one from before its last change
                raise CommandError(
                    f"{place}, and nothing shows that it has this code's migrations. Check "
                    "DATABASE_URL, or bring that migration's file back. After a revert, first run "
                    "the newer release's `migrate` once, which records what was applied"
                )
            if missing := [revision for revision in self.known if revision not in applied]:
                raise CommandError(
                    f"{place}, and lacks this code's {', '.join(missing)}. Bring that migration's "
                    "file back and run `alembic merge heads`, or check DATABASE_URL"
                )

        self._visit(read)
        return ahead

    def _visit(self, visit: Callable[[Connection, Table, set[str]], None]) -> None:
        """Through migrations/env.py, which may have moved the table."""

        def no_steps(current: tuple[str, ...], context: MigrationContext) -> list[Any]:
            table = Table(context.version_table, MetaData(), schema=context.version_table_schema)
            if context.bind:
                visit(context.bind, table, set(current))
            return []

        with EnvironmentContext(self.config, self.scripts, fn=no_steps, dont_mutate=True):
            self.scripts.run_env()
