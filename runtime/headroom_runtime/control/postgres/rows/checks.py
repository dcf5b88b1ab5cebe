"""Change a recipe until enough of its rows meet the table's checks. The rest are then left out.

A check is never understood. Its constants suggest values, and the server says how many rows pass.
"""

from collections.abc import Iterator
from dataclasses import replace

import psycopg

from headroom_runtime.control.postgres import expressions
from headroom_runtime.control.postgres.rows.catalogue import Check, Database
from headroom_runtime.control.postgres.rows.recipe import Recipe, Unfillable, holds
from headroom_runtime.control.postgres.rows.values import suggested

_SAMPLE = 300
# Shares of the rows that pass a check.
_NEARLY_ALL, _ENOUGH, _LEAST = 0.97, 0.2, 0.02
_CLEAR_GAIN = 1.2
_MOST_CHANGES = 4  # for one check


class Fitter:
    def __init__(self, database: Database, recipe: Recipe) -> None:
        self._database, self._recipe = database, recipe
        self._met: list[Check] = []

    def fit(self) -> tuple[Recipe, float]:
        """Also gives the share of its rows that pass."""
        recipe = self._recipe
        checks = [
            *(Check(c.name, f"num_nulls({c.expression}) >= 0") for c in recipe.table.computed),
            *recipe.checks,
        ]
        if (share := self._share(recipe, checks)) >= _NEARLY_ALL:
            return recipe, share
        share = 1.0
        # What holds of one column comes first, as the checks on several build on it.
        parts = [
            (check, part) for check in checks for part in expressions.conditions(check.expression)
        ]
        for check, part in sorted(parts, key=lambda each: len(self._columns(each[1]))):
            self._met.append(Check(check.name, part))
            share = self._meet(part, share)
            if share < _LEAST:
                raise Unfillable(f"no value that was tried meets {check.name}")
        return self._recipe, share

    def _columns(self, expression: str) -> list[str]:
        return expressions.names(expression, self._recipe.table.columns)

    def _share(self, recipe: Recipe, checks: list[Check]) -> float:
        """Of rows from all over the table."""
        step = max(recipe.rows // _SAMPLE, 1)
        query = f"SELECT FROM {recipe.source(1, step * _SAMPLE, step)} WHERE {holds(checks)}"
        try:
            with self._database.transaction():
                return self._database.execute(query).rowcount / _SAMPLE
        except (psycopg.DataError, psycopg.ProgrammingError, psycopg.IntegrityError):
            return 0.0

    def _meet(self, expression: str, before: float) -> float:
        # To make every row meet a check on several columns would often make them all alike.
        is_loose = len(self._columns(expression)) > 1 and before > _ENOUGH
        goal = before * (_ENOUGH if is_loose else _NEARLY_ALL)
        share = self._share(self._recipe, self._met)
        for _ in range(_MOST_CHANGES):
            was, share = share, self._take_best(self._changes(expression), share, goal)
            if share == was:
                share = self._take_best(self._last_resorts(expression), share, before * _ENOUGH)
            if share == was:
                break
        return share

    def _take_best(self, recipes: Iterator[Recipe], share: float, goal: float) -> float:
        """Or the first that is good enough."""
        best = self._recipe
        while share < goal and (recipe := next(recipes, None)):
            if (passed := self._share(recipe, self._met)) > min(share * _CLEAR_GAIN, goal):
                best, share = recipe, passed
        self._recipe = best
        return share

    def _changes(self, expression: str) -> Iterator[Recipe]:
        """The likeliest come first."""
        recipe, columns = self._recipe, self._columns(expression)
        free = [column for column in columns if column not in recipe.parent_of]
        free = [column for column in free if recipe.values[column] != "NULL"]
        nullable = [column for column in columns if column in recipe.nulls]
        own = {column: self._said_of(column) for column in free}
        others = {
            c: list(suggested.by(own[c] or expression, recipe.table.columns[c], recipe.chance(c)))
            for c in free
        }
        if len(columns) > 1:  # all its cases at once, such as the kinds of a row
            firsts = {c: values[0] for c, values in others.items() if values and own[c]}
            yield replace(self._with_nulls(nullable, 0.5), values=recipe.values | firsts)
        for column, values in others.items():
            yield from (replace(recipe, values=recipe.values | {column: v}) for v in values)
        for column in reversed(free):
            for value in self._derivations(column, columns, expression):
                yield replace(recipe, derived=recipe.derived | {column: value})
        if nullable:
            for share in (0, 0.5, 1 - 1 / len(nullable)):
                yield self._with_nulls(nullable, share)
                yield from (self._with_nulls([column], share) for column in nullable[1:])

    def _said_of(self, column: str) -> str:
        """The conditions so far that compare this column alone with constants."""
        parts = expressions.conditions(
            " AND ".join(f"({c.expression})" for c in self._met), ("AND", "OR")
        )
        own = (part for part in parts if self._columns(part) == [column])
        return " ".join(p for p in own if expressions.strings(p) or expressions.numbers(p))

    def _derivations(self, column: str, columns: list[str], expression: str) -> Iterator[str]:
        sides = expressions.split(expression, " = ")
        if len(sides) == 2:
            for this, other in (sides, sides[::-1]):
                if self._columns(this) == [column]:
                    yield other
        kind = self._recipe.table.columns[column].type
        steps = {"D": ("interval '30 minutes'", "interval '2 days'"), "N": ("1",)}
        for other in columns:
            if other != column and self._recipe.table.columns[other].type.category == kind.category:
                for step in steps.get(kind.category, ()):
                    yield from (f"{other} + {step}", f"{other} - {step}")

    def _last_resorts(self, expression: str) -> Iterator[Recipe]:
        """These make every row the same."""
        recipe, columns = self._recipe, self._columns(expression)
        for column in columns:
            default = recipe.table.columns[column].default
            if default and column not in recipe.parent_of and column not in recipe.distinct:
                yield replace(recipe, values=recipe.values | {column: default})
        nullable = [column for column in columns if column in recipe.nulls]
        yield from (self._with_nulls([column], 1) for column in nullable)
        yield self._with_nulls(nullable[1:], 1)

    def _with_nulls(self, columns: list[str], share: float) -> Recipe:
        recipe = self._recipe
        changed = (each for column in columns for each in recipe.null_together(column))
        return replace(recipe, nulls=recipe.nulls | dict.fromkeys(changed, share))
