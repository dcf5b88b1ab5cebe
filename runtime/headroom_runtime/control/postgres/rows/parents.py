"""Choose each row's parents. The keys of a parent's rows are numbered, and a row draws a number."""

import math
from dataclasses import dataclass, replace
from itertools import count

from headroom_runtime.control.postgres.rows.catalogue import (
    Column,
    Database,
    ForeignKey,
    Table,
    Type,
)
from headroom_runtime.control.postgres.rows.values.chance import Chance
from headroom_runtime.control.postgres.rows.values.usual import LARGEST


@dataclass(frozen=True)
class Choice:
    joins: str
    values: dict[str, str]  # of the foreign key's columns


class Parents:
    def __init__(self, database: Database, tables: list[Table]) -> None:
        self._database, self._tables = database, {table.sql: table for table in tables}
        self._numbered: dict[tuple[str, ...], tuple[str, int]] = {}
        self._names = (f"parent_{number}" for number in count())

    def choose(
        self, child: Table, key: ForeignKey, given: dict[str, str], chance: Chance
    ) -> Choice | None:
        """None if the parent has no row whose key fits the child's columns.

        `given` has the values of the key's columns that are settled already, such as a tenant. The
        parent is one of those that share them. Within one table, it comes before row `n`.
        """
        pairs = dict(zip(key.columns, key.parent_columns, strict=True))
        fits = " AND ".join(_fits(pairs[c], child.columns.get(c)) for c in key.columns)
        keys, size = self._number(key, fits, [pairs[column] for column in given])
        if not size:
            return None
        alias, joins, first, among = next(self._names), "", "0", str(size)
        places = {column: f"k{place}" for place, column in enumerate(key.columns)}
        if given:
            same = " AND ".join(f"{places[column]} = {value}" for column, value in given.items())
            joins = _lookup(f"{keys}_groups", same, f"{alias}_group")
            first, among = f"{alias}_group.first", f"{alias}_group.size"
        drawn = chance.popular(among)
        if key.parent == child.sql:
            before = f"least(n - 1 - {first}, {among})"
            drawn = (
                f"greatest({before} - 1, 0)" if chance.is_distinct else chance.mostly_low(before)
            )
        joins += _lookup(keys, f"i = {first} + {drawn}", alias)
        values = {c: f"{alias}.{place}" for c, place in places.items() if c not in given}
        return Choice(joins, values)

    def own_rows(self, parent: str) -> str:
        return self._tables[parent].own_rows if parent in self._tables else parent

    def _number(self, key: ForeignKey, condition: str, shared: list[str]) -> tuple[str, int]:
        """Rows that share those columns get numbers that follow each other."""
        wanted = key.parent, *key.parent_columns, condition, *shared
        if wanted in self._numbered:
            return self._numbered[wanted]
        name, execute = next(self._names), self._database.execute
        columns = {column: f"k{place}" for place, column in enumerate(key.parent_columns)}
        size = execute(
            f"CREATE TEMP TABLE {name} ON COMMIT DROP AS "
            f"SELECT {numbering([*shared, *columns])} - 1 AS i, "
            f"{', '.join(f'{column} AS {place}' for column, place in columns.items())} "
            f"FROM {self.own_rows(key.parent)} WHERE {condition}"
        ).rowcount
        execute(f"CREATE UNIQUE INDEX ON {name} (i); ANALYZE {name} (i)")
        if group := ", ".join(columns[column] for column in shared):
            execute(
                f"CREATE TEMP TABLE {name}_groups ON COMMIT DROP AS "
                f"SELECT {group}, min(i) AS first, count(*) AS size FROM {name} GROUP BY {group}; "
                f"CREATE UNIQUE INDEX ON {name}_groups ({group}); ANALYZE {name}_groups"
            )
        self._numbered[wanted] = name, size
        return name, size


def _fits(column: str, child: Column | None) -> str:
    """A child's column may be narrower than its parent's, as a smallint that names a serial is."""
    if not child:  # it is generated
        return f"{column} IS NOT NULL"
    if (kind := child.type).name in LARGEST:
        return f"{column} BETWEEN -{LARGEST[kind.name]} AND {LARGEST[kind.name]}"
    if kind.name == "numeric" and kind.modifiers:
        digits, scale = kind.modifiers
        return f"abs({column}) < 1e{digits - scale}"
    if (longest := _longest_text(kind)) < math.inf:
        return f"length({column}) <= {longest}"
    return f"{column} IS NOT NULL"


def shorten_keys(tables: list[Table]) -> None:
    """A text key gets values that fit the shortest column that refers to it."""
    by_name = {table.sql: table for table in tables}
    for child in reversed(in_order(tables)):
        for key in (key for key in child.foreign_keys if key.parent in by_name):
            columns = by_name[key.parent].columns
            for ours, theirs in zip(key.columns, key.parent_columns, strict=True):
                if ours in child.columns and theirs in columns:
                    kind = min(columns[theirs].type, child.columns[ours].type, key=_longest_text)
                    columns[theirs] = replace(columns[theirs], type=kind)


def _longest_text(kind: Type) -> float:
    return kind.modifiers[0] if kind.category == "S" and kind.modifiers else math.inf


def _lookup(table: str, condition: str, alias: str) -> str:
    """Row by row, so that no choice of the planner's changes their order."""
    found = f"(SELECT * FROM {table} WHERE {condition} LIMIT 1)"
    return f"LEFT JOIN LATERAL {found} AS {alias} ON true "


def numbering(columns: list[str]) -> str:
    return f"row_number() OVER (ORDER BY {', '.join(columns)})"


def nullable_columns(table: Table, key: ForeignKey) -> list[str]:
    """If these are null, a row needs no parent."""
    nullable = [c for c in key.columns if c in table.columns and table.columns[c].is_nullable]
    return [] if key.is_all_or_none and nullable != key.columns else nullable


def in_order(tables: list[Table]) -> list[Table]:
    """Parents come first. A circle is opened where a row can best do without its parent."""
    ordered: list[Table] = []
    left = {table.sql: table for table in tables}

    def awaited(table: Table) -> list[ForeignKey]:
        return [key for key in table.foreign_keys if key.parent in left.keys() - {table.sql}]

    def ancestors(table: Table) -> set[str]:
        found, unseen = set[str](), [table]
        while unseen:
            new = {key.parent for key in awaited(unseen.pop())} - found
            found |= new
            unseen += [left[name] for name in new]
        return found

    def harm(table: Table) -> tuple[int, int, int]:
        needed = [key for key in awaited(table) if not nullable_columns(table, key)]
        keyed = {column for columns in table.keys.values() for column in columns}
        return sum(bool(keyed & {*key.columns}) for key in needed), len(needed), len(awaited(table))

    while left:
        ready = [table for table in left.values() if not awaited(table)]
        if not ready:  # the tables with the fewest ancestors wait only for their own circle
            above = {name: ancestors(table) | {name} for name, table in left.items()}
            circle = min(above.values(), key=len)
            ready = [min((table for table in left.values() if table.sql in circle), key=harm)]
        ordered += [left.pop(table.sql) for table in ready]
    return ordered
