"""Other values to try for a column, which the constants in a check suggest."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise

from headroom_runtime.control.postgres import expressions
from headroom_runtime.control.postgres.rows.catalogue import Column
from headroom_runtime.control.postgres.rows.values import patterns, text, usual, words
from headroom_runtime.control.postgres.rows.values.chance import Chance

_LONGEST = 1000
_DAY = re.compile(r"\d{4}-\d\d-\d\d.*")
_ALPHABETS = ("[A-Z]", "[a-z]", "[0-9]", "[0-9a-f]")
_LONG_AGO, _FAR_AHEAD = "1950-01-01", "2100-01-01"


def by(expression: str, column: Column, chance: Chance) -> Iterator[str]:
    """The likeliest come first."""
    kind, texts = column.type, expressions.strings(expression)
    numbers = expressions.numbers(expression)
    listed = [
        item.strip('"') for each in texts if each[:1] == "{" for item in each[1:-1].split(",")
    ]
    is_listed = listed and "~" not in expression
    choices = [c for c in (listed if is_listed else texts) if c and c in (kind.labels or [c])]
    if kind.category == "N":
        yield from _numbers(column, chance, numbers)
    elif kind.category == "D":
        yield from _moments(chance, sorted(filter(_DAY.fullmatch, texts)))
    elif kind.category == "S":
        yield from _texts(column, chance, expression, choices)
    elif kind.name == "bytea":
        for size in (int(number) for number in numbers if 0 < number < _LONGEST):
            yield f"substr(decode(repeat({chance.digest()}, {size}), 'hex'), 1, {size})"
    elif kind.category == "A" and choices:
        yield f"ARRAY[{chance.one_of(choices)}]"
    elif kind.category == "B":
        yield from (chance.happens(0.5), "true", "false")
    elif kind.name in ("json", "jsonb"):
        yield usual.json_object(chance, choices)
        yield f"jsonb_build_array({words.word(chance)})"
    elif choices:
        yield chance.one_of(choices)
    if kind.category == "A":
        with suppress(usual.NoValue):
            value = f"({usual.of_type(kind.parts[0], '', chance)})::{kind.parts[0].sql}"
            sizes = (int(size) for size in numbers if 0 < size < _LONGEST)
            yield from (f"array_fill({value}, ARRAY[{size}])" for size in sizes)


def _moments(chance: Chance, days: list[str]) -> Iterator[str]:
    """With no days, the check may compare with today."""
    spans = [(_LONG_AGO, "2000-01-01"), ("2090-01-01", _FAR_AHEAD)]
    if days:
        spans = [(days[0], days[-1]), (days[-1], _FAR_AHEAD), (_LONG_AGO, days[0])]
    return (usual.between(*span, chance) for span in spans)


def _numbers(column: Column, chance: Chance, numbers: list[Decimal]) -> Iterator[str]:
    low, high = min(numbers, default=Decimal(0)), max(numbers, default=Decimal(0))
    room = max(1000, 2 * chance.rows if chance.is_distinct else 0)
    ranges = [(low, high), *pairwise(numbers[:5])] if low < high else []
    ranges += [(high + 1, high + room), (max(low - room, Decimal(1)), low), (low - room, low - 1)]
    ranges += [(Decimal(0), high)]
    yield from (usual.number(column.type, chance, *ends) for ends in ranges if ends[0] < ends[1])
    if numbers:
        yield chance.one_of([f"{number:f}" for number in numbers])
        yield f"({high:f}) * (1 + {chance.below(room)})"


def _texts(column: Column, chance: Chance, expression: str, choices: list[str]) -> Iterator[str]:
    lengths = [int(number) for number in expressions.numbers(expression) if 0 < number < _LONGEST]
    is_pattern = "~" in expression or "regexp" in expression
    if choices and not is_pattern:
        yield chance.one_of(choices)
    yield from (text.usual(column.name.lower(), chance, length) for length in reversed(lengths))
    shapes = [*map(patterns.of_like, choices)] if "~~" in expression else []
    shapes += choices if is_pattern else []
    shapes += [f"{letter}{{{length}}}" for length in lengths or [8] for letter in _ALPHABETS]
    for shape in shapes:
        with suppress(ValueError):
            yield from (patterns.matching(shape, chance, repeats) for repeats in (8, 3))
    yield from (style.make(chance) for style in text.STYLES if style.can_be_distinct)
