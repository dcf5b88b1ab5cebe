"""The query that makes a table's rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from headroom_runtime.control.postgres import expressions
from headroom_runtime.control.postgres.rows.catalogue import Check, Column, ForeignKey, Table
from headroom_runtime.control.postgres.rows.parents import Parents, nullable_columns
from headroom_runtime.control.postgres.rows.values import usual
from headroom_runtime.control.postgres.rows.values.chance import Chance

USUAL_NULLS, _NULLS_IF_RARE = 0.1, 0.95
_JSON_KEY = re.compile(rf"(?:->>?|\?) ({expressions.STRING})")


class Unfillable(Exception):
    """Its text names the constraint."""


@dataclass
class Recipe:
    table: Table
    rows: int
    values: dict[str, str] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)  # from the row's other columns
    nulls: dict[str, float] = field(default_factory=dict)  # the share of the rows
    joins: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    distinct: set[str] = field(default_factory=set)
    parent_of: dict[str, ForeignKey] = field(default_factory=dict)  # by the columns that it sets
    postponed: list[ForeignKey] = field(default_factory=list)  # until their parents have rows

    def chance(self, column: str) -> Chance:
        return Chance(f"{self.table.name} {column}", self.rows, column in self.distinct)

    def null_together(self, column: str) -> list[str]:
        key = self.parent_of.get(column)
        return [c for c in self.nulls if c == column or (key and self.parent_of.get(c) is key)]

    def value(self, column: str) -> str:
        value = f"({self.values[column]})::{self.table.columns[column].type.sql}"
        if share := self.nulls.get(column):
            is_null = self.chance(self.null_together(column)[0]).another("null").happens(share)
            return f"CASE WHEN NOT {is_null} THEN {value} END"
        return value

    def source(self, first: int, last: int, step: int = 1) -> str:
        """For a FROM clause. OFFSET 0 has each value computed once, however often it is used."""
        values = [f"{self.value(column)} AS {column}" for column in self.values]
        query = (
            f"SELECT {', '.join([*values, 'n AS headroom_n'])} "
            f"FROM generate_series({first}::bigint, {last}, {step}) AS n "
            f"{' '.join(self.joins)} OFFSET 0"
        )
        for column, value in self.derived.items():
            others = ", ".join(other for other in (*self.values, "headroom_n") if other != column)
            cast = f"({value})::{self.table.columns[column].type.sql}"
            query = f"SELECT {others}, {cast} AS {column} FROM ({query}) AS made OFFSET 0"
        return f"({query}) AS made"


def holds(checks: Collection[Check]) -> str:
    return " AND ".join(f"({check.expression}) IS NOT FALSE" for check in checks) or "true"


def draft(table: Table, rows: int, parents: Parents, unfilled: Collection[str]) -> Recipe:
    """It meets the keys, but perhaps not the checks. `unfilled` tables have yet to get rows."""
    recipe = Recipe(table, rows, checks=list(table.checks))
    # A wide key settles columns that a narrow one shares with it.
    keys = sorted(
        table.foreign_keys, key=lambda k: (bool(nullable_columns(table, k)), -len(k.columns))
    )
    recipe.postponed = [key for key in keys if key.parent in unfilled]
    linked = {column for key in keys for column in key.columns}
    for columns in table.keys.values():
        if columns and not recipe.distinct.intersection(columns):
            each = (table.columns[column] for column in reversed(columns))
            recipe.distinct.add(min(each, key=lambda c: _unsuitability(c, c.sql in linked)).sql)
    for key in keys:
        if key not in recipe.postponed:
            _add_parent(recipe, key, parents)
    for key in recipe.postponed:
        optional = nullable_columns(table, key)
        recipe.values |= {column: "NULL" for column in optional if column not in recipe.values}
    _add_usual_values(recipe)
    return recipe


def _unsuitability(column: Column, is_linked: bool) -> int:
    """As the column that keeps a key distinct. The others can then be as uneven as real ones."""
    kind = column.type
    if is_linked:
        return 3
    if kind.category in "BE" or kind.name in ("int2", "date", "time"):
        return 5 if kind.category in "BE" else 4
    if kind.category == "S" and min(kind.modifiers, default=4) < 4:
        return 4
    return 0 if column.sequence else 2 if column.name.endswith("_id") else 1


def _add_parent(recipe: Recipe, key: ForeignKey, parents: Parents) -> None:
    table = recipe.table
    if not table.columns.keys() >= {*key.columns}:
        raise Unfillable(f"the foreign key {key.name} is on a generated column")
    given = {column: recipe.value(column) for column in key.columns if column in recipe.values}
    own = [column for column in key.columns if column not in given]
    if not own:
        pairs = zip(key.columns, key.parent_columns, strict=True)
        same = " AND ".join(f"parent.{theirs} = made.{ours}" for ours, theirs in pairs)
        exists = (
            f"EXISTS (SELECT FROM {parents.own_rows(key.parent)} AS parent WHERE {same} OFFSET 0)"
        )
        recipe.checks.append(Check(key.name, f"num_nulls({', '.join(given)}) > 0 OR {exists}"))
        return
    optional = [column for column in nullable_columns(table, key) if column in own]
    is_distinct = bool(recipe.distinct.intersection(own))
    chance = Chance(f"{table.name} {own}", recipe.rows, is_distinct)
    choice = parents.choose(table, key, given, chance)
    if not choice and not optional:
        raise Unfillable(f"the foreign key {key.name} finds no row in {key.parent} to refer to")
    if not choice:
        recipe.values |= dict.fromkeys(optional, "NULL")
        return
    recipe.joins.append(choice.joins)
    recipe.values |= choice.values
    recipe.parent_of |= dict.fromkeys(own, key)
    recipe.nulls |= dict.fromkeys(optional, USUAL_NULLS)
    if given:  # there may be no parent that shares them
        needed = (column for column in own if column not in optional)
        recipe.checks += [Check(key.name, f"({column} IS NOT NULL)") for column in needed]


def _add_usual_values(recipe: Recipe) -> None:
    table = recipe.table
    read = " ".join(check.expression for check in (*table.checks, *table.computed))
    json_keys = expressions.strings(" ".join(_JSON_KEY.findall(read)))
    checked = expressions.names(holds(table.checks), table.columns)
    dates = [name for name, column in table.columns.items() if column.type.category == "D"]
    for name, column in table.columns.items():
        if name in recipe.values:
            continue
        if column.sequence and column.type.category == "N":
            recipe.distinct.add(name)
        if name in checked:  # the check may list more values than the default
            column = replace(column, default=None) if column.type.category == "S" else column
        day = dates.index(name) if name in dates else 0
        try:
            recipe.values[name] = usual.of_column(column, recipe.chance(name), json_keys, day)
        except usual.NoValue:
            if not (column.default or column.is_nullable):
                message = f"the column {column.name} is NOT NULL, and of the type {column.type.sql}"
                raise Unfillable(message) from None
            recipe.values[name] = column.default or "NULL"
        if column.is_nullable:
            share = _NULLS_IF_RARE if usual.RARE.fullmatch(column.name) else USUAL_NULLS
            recipe.nulls[name] = 0 if name in recipe.distinct or column.default else share
