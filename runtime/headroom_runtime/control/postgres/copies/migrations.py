"""Run new migrations on a seeded copy, and watch from the database what each holds up."""

import os
import re
import select
import time
from dataclasses import dataclass, field

from headroom_runtime.control.postgres.checkout import Checkout
from headroom_runtime.control.postgres.rows.catalogue import Database
from headroom_runtime.control.postgres.seeding import connect

_LOOK_EVERY = 0.003
# What Alembic and Django say as they begin one. Another tool's are timed together.
_BEGINS = re.compile(r"Running upgrade .*?-> (.+)\n|Applying (\S+)\.\.\.")
_ALL = "the migrations"
_TABLES = """
SELECT c.oid, coalesce(pg_partition_root(t), t)::regclass::text
FROM pg_class c LEFT JOIN pg_index ON indexrelid = c.oid, coalesce(indrelid, c.oid) AS t
WHERE relkind IN ('r', 'p', 'i', 'I') AND c.oid >= 16384
    AND relnamespace <> 'pg_toast'::regnamespace
    AND t::regclass::text NOT IN ('alembic_version', 'django_migrations')
"""
# A statement that changes rows also blocks writes, to those rows, until its transaction ends.
_ACTIVITY = r"""
SELECT pid, state <> 'idle' AND query !~ 'pg_try_advisory_xact_lock',
    query ~* '^\s*(UPDATE|DELETE|MERGE)\s+(?!alembic_version)', xact_start,
    ARRAY(SELECT ARRAY[relation::text, mode] FROM pg_locks l
        WHERE l.pid = a.pid AND granted AND relation >= 16384)
FROM pg_stat_activity a WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
"""
_BLOCK_WRITES = ("ShareLock", "ShareRowExclusiveLock", "ExclusiveLock", "AccessExclusiveLock")


@dataclass
class Migration:
    name: str
    seconds: float = 0.0
    # For how long each table could not be read, or written.
    reads: dict[str, float] = field(default_factory=dict)
    writes: dict[str, float] = field(default_factory=dict)
    error: str | None = None


def timed(url: str, checkout: Checkout) -> list[Migration]:
    """Only tables that were there before can hold anyone up."""
    with connect(url) as database, checkout.running(url, "migrate") as process:
        assert process.stdout
        watch, output, named = _Watch(database), b"", []
        found = [Migration(_ALL)]
        while True:
            if select.select([process.stdout], [], [], _LOOK_EVERY)[0]:
                if not (more := os.read(process.stdout.fileno(), 65536)):
                    break
                output += more
                named = _BEGINS.findall(output.decode(errors="replace"))
                for alembic, django in named[len(found) - 1 :]:
                    found.append(Migration(alembic.strip().rstrip(",") or django))
                    watch.began = time.monotonic()
            watch.look(found[-1])
        if process.wait():
            found[-1].error = _cause(output.decode(errors="replace"))
    return found[1:] or [each for each in found if each.writes or each.error]


def _cause(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip()] or ["it printed nothing"]
    errors = [
        line for line in lines if re.match(r"migrate: |[\w.]+(Error|Violation)\b|.*ERROR", line)
    ]
    return (errors or lines)[-1].removeprefix("migrate: ")


class _Watch:
    def __init__(self, database: Database) -> None:
        self._database, self._tables = database, dict(database.execute(_TABLES).fetchall())
        self._changing: set[object] = set()  # transactions
        self._looked = time.monotonic()
        self.began: float | None = None

    def look(self, migration: Migration) -> None:
        reads, writes, is_busy = set(), set(), False
        for pid, is_working, changes_rows, started, locks in self._database.execute(_ACTIVITY):
            is_busy |= bool(is_working)
            self._changing |= {(pid, started)} if changes_rows else set()
            for relation, mode in locks:
                if table := self._tables.get(int(relation)):
                    has_rows = mode == "RowExclusiveLock" and (pid, started) in self._changing
                    writes |= {table} if mode in _BLOCK_WRITES or has_rows else set()
                    reads |= {table} if mode == "AccessExclusiveLock" else set()
        before, self._looked = self._looked, time.monotonic()
        for blocked, tables in ((migration.reads, reads), (migration.writes, writes)):
            for table in tables:
                blocked[table] = blocked.get(table, 0) + self._looked - before
        if is_busy:
            self.began = self.began or before
            migration.seconds = self._looked - self.began
