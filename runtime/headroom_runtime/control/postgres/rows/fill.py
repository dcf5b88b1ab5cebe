"""Fill the empty tables of a database, in one transaction."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psycopg
from psycopg.sql import quote

from headroom_runtime.control.postgres import expressions
from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.control.postgres.rows.catalogue import Database, Table
from headroom_runtime.control.postgres.rows.checks import Fitter
from headroom_runtime.control.postgres.rows.links import linking
from headroom_runtime.control.postgres.rows.parents import Parents, in_order, shorten_keys
from headroom_runtime.control.postgres.rows.recipe import Recipe, Unfillable, draft, holds
from headroom_runtime.control.postgres.rows.suspended import suspend
from headroom_runtime.control.postgres.rows.values import usual, words

_BATCH = 50_000
# A table is taken to be full once this many rows in a row have brought next to nothing.
_FRUITLESS, _NEXT_TO_NOTHING = 2000, 0.01
_NEARLY_ALL = 0.95
_SESSION = """
SET LOCAL TimeZone = 'UTC'; SET LOCAL statement_timeout = 0; SET LOCAL jit = off;
SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL synchronize_seqscans = off;
SET LOCAL work_mem = '16MB'; SET LOCAL maintenance_work_mem = '32MB'; SET CONSTRAINTS ALL IMMEDIATE
"""
_SERVERS_TROUBLE = ("08", "25", "40", "42501", "53", "57", "58")  # SQLSTATEs
_CONTINUE = """SELECT setval(seqrelid, least(taken, seqmax))
FROM pg_sequence, (SELECT max({column})::bigint FROM {table}) AS highest (taken)
WHERE seqrelid = {sequence}::regclass
    AND taken >= coalesce(pg_sequence_last_value(seqrelid), seqmin)"""
_VIEWS = "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'm' ORDER BY oid"


@dataclass
class Filled:
    rows: dict[str, int] = field(default_factory=dict)
    unfilled: dict[str, str] = field(default_factory=dict)  # with the reason
    short: dict[str, str] = field(default_factory=dict)  # they have rows, but fewer than was asked


class _Dangling(Exception):
    """A table's rows were made, but one of its foreign keys refuses them."""


def fill(database: Database, wanted: Mapping[str, int], show: Callable[[str], None]) -> Filled:
    """`wanted` names the tables. Those that have rows are left alone. Give it autocommit."""
    tables, reader = catalogue.tables(database), catalogue.Reader(database)
    empty = [t for t in tables if wanted.get(t.name) and not catalogue.has_rows(database, t)]
    for table in empty:
        reader.describe(table)
    shorten_keys(empty)
    given_up: dict[str, str] = {}
    while True:
        filler = _Filler(database, Parents(database, tables), wanted, show)
        try:
            with database.transaction():
                filler.fill([table for table in empty if table.name not in given_up])
            break
        except _Dangling as error:
            given_up[error.args[0]] = error.args[1]
    show("analysing the tables")
    for name in filler.rewritten:  # or it would be twice its real size
        database.execute(f"VACUUM FULL {name}")
    for (view,) in database.execute(_VIEWS).fetchall():
        try:
            with _refusable(database):
                database.execute(f"REFRESH MATERIALIZED VIEW {view}")
        except Unfillable as error:
            filler.short[view] = f"that view cannot be refreshed: {error}"
    database.execute("VACUUM (FREEZE, ANALYZE)")
    rows = catalogue.estimates(database) | filler.added
    return Filled(rows, given_up | filler.unfilled, filler.short)


@contextmanager
def _refusable(database: Database) -> Iterator[None]:
    """What the schema refuses undoes the block. Trouble with the server itself is raised."""
    try:
        with database.transaction():
            yield
    except psycopg.DatabaseError as error:
        if not error.sqlstate or error.sqlstate.startswith(_SERVERS_TROUBLE):
            raise
        raise Unfillable(error.diag.message_primary) from None


class _Filler:
    def __init__(
        self,
        database: Database,
        parents: Parents,
        wanted: Mapping[str, int],
        show: Callable[[str], None],
    ) -> None:
        self._database, self._parents, self._wanted, self._show = database, parents, wanted, show
        self._done = self._total = 0
        self.added: dict[str, int] = {}
        self.unfilled: dict[str, str] = {}
        self.short: dict[str, str] = {}
        self.rewritten: set[str] = set()

    def fill(self, tables: list[Table]) -> None:
        database, self._total = self._database, sum(self._wanted[table.name] for table in tables)
        database.execute(f"{_SESSION}; {words.function()}")
        suspended = [(table, each) for table in tables for each in suspend(database, table)]
        left, recipes = {table.sql for table in tables}, []
        for table in in_order(tables):
            done = self._done + self._wanted[table.name]
            try:
                recipe = draft(table, self._wanted[table.name], self._parents, left)
                with _refusable(database):
                    recipe, share = Fitter(database, recipe).fit()
                    self._insert(recipe, share)
                recipes.append(recipe)
            except Unfillable as error:
                self.unfilled[table.name] = str(error)
            left.remove(table.sql)
            self._done = done
        for recipe in recipes:
            for key in recipe.postponed:
                self._show(f"linking {recipe.table.name} to {key.parent}")
                if statement := linking(recipe, key, self._parents):
                    self.rewritten.add(recipe.table.sql)
                    # If it is refused, the foreign key decides whether the rows may stay.
                    with suppress(Unfillable), _refusable(database):
                        database.execute(statement)
        for table, suspension in suspended:
            self._show(f"restoring {suspension.name}")
            try:
                with _refusable(database):
                    database.execute(suspension.put_back)
            except Unfillable as error:
                raise _Dangling(table.name, str(error)) from None

    def _insert(self, recipe: Recipe, share: float) -> None:
        table, execute, counter = recipe.table, self._database.execute, _counter(recipe)
        columns = ", ".join(recipe.values)
        wanted = recipe.rows
        if counter:  # the app needs ids of its own
            wanted = min(wanted, usual.LARGEST[table.columns[counter].type.name] // 2)
        added = tried = offered = fruitless = 0
        while added < wanted and fruitless < _FRUITLESS:
            self._show(f"{self._done + added:,} of {self._total:,} rows, now {table.name}")
            first, count = tried + 1, min(wanted - added, _BATCH)
            tried += min(math.ceil(count / share), _BATCH)
            values = (
                f"{offered} + row_number() OVER ()" if c == counter else c for c in recipe.values
            )
            new = execute(
                f"INSERT INTO {table.sql} ({columns}) OVERRIDING SYSTEM VALUE "
                f"SELECT {', '.join(values)} FROM {recipe.source(first, tried)} "
                f"WHERE {holds(recipe.checks)} LIMIT {count} "
                + ("" if table.has_deferrable_key else "ON CONFLICT DO NOTHING")
            ).rowcount
            added += new
            is_fruitless = new <= (tried - first) * share * _NEXT_TO_NOTHING
            fruitless = fruitless + max(count, _FRUITLESS // 50) if is_fruitless else 0
            if counter and new:
                offered = execute(f"SELECT max({counter}) FROM {table.own_rows}").fetchall()[0][0]
        if not added:
            raise Unfillable(f"no row that was tried meets {', '.join(table.keys) or 'its checks'}")
        self.added[table.name] = added
        if added < recipe.rows * _NEARLY_ALL:
            self.short[table.name] = f"no more rows fit {', '.join(table.keys)}"
        for name, column in table.columns.items():
            if column.sequence and column.type.category == "N":
                sequence = quote(column.sequence)
                execute(_CONTINUE.format(column=name, table=table.own_rows, sequence=sequence))


def _counter(recipe: Recipe) -> str | None:
    """The key that is numbered from 1 with no gap, so that a load test can draw an id."""
    table = recipe.table
    checked = expressions.names(holds(table.checks), table.columns)
    linked = [column for key in table.foreign_keys for column in key.columns]
    for name, *others in filter(None, table.keys.values()):
        is_free = not others and name not in (*checked, *linked)
        if is_free and table.columns[name].type.name in usual.LARGEST:
            return name
    return None
