"""The value that a column gets unless a constraint stands in the way, from its type and name."""

import re
from collections.abc import Sequence
from decimal import Decimal

from psycopg.sql import quote

from headroom_runtime.control.postgres.rows.catalogue import Column, Type
from headroom_runtime.control.postgres.rows.values import patterns, text, words
from headroom_runtime.control.postgres.rows.values.chance import Chance

# Fixed, as today's date would give other rows tomorrow.
FIRST_DAY, LAST_DAY = "2024-01-01", "2026-12-01"
LARGEST = {"int2": 2**15 - 1, "int4": 2**31 - 1, "int8": 2**63 - 1}
# Of what has seldom happened to a row.
RARE = re.compile(r".*(deleted|discarded|archived|cancell?ed|revoked|banned|disabled|locked).*")
_RANGES = {
    r"(.*_)?(rating|stars|priority|level|status|state|kind|type)": (1, 5),
    r"(.*_)?(quantity|qty|position)": (1, 10),
    r"(.*_)?(age|percent|percentage|score)": (18, 90),
    r"(.*_)?year": (1970, 2026),
    r"(.*_)?(lat|latitude|lon|lng|longitude)": (-80, 80),
}
_USUAL_RANGE = 1, 1000
_CONSTANT = re.compile(r"'.+'::[\w ]+|true|false")
_OF_THE_DEFAULT = 0.9  # of the rows, for a flag or an enum


class NoValue(Exception):
    """Nothing is known of that type."""


def of_column(column: Column, chance: Chance, json_keys: Sequence[str], day: int = 0) -> str:
    """`day` counts the dates before it in its table, as a later one is seldom earlier."""
    kind, name = column.type, column.name.lower()
    if kind.category == "D" and kind.name not in ("time", "timetz"):
        return _moment(kind, chance, day)
    if column.default and _CONSTANT.fullmatch(column.default) and not chance.is_distinct:
        if kind.category == "S":  # the app may know only a few values, and this is one of them
            return column.default
        if kind.category in "BE":
            is_default, other = (
                chance.another("default").happens(_OF_THE_DEFAULT),
                chance.another(0),
            )
            value = f"({of_type(kind, name, other)})::{kind.sql}"
            return f"CASE WHEN {is_default} THEN {column.default} ELSE {value} END"
    if kind.name in ("json", "jsonb"):
        return json_object(chance, json_keys)
    return of_type(kind, name, chance)


def of_type(kind: Type, name: str, chance: Chance) -> str:
    is_reference = name.endswith("_id") and not chance.is_distinct  # with no foreign key
    if kind.name in LARGEST and is_reference:
        return f"1 + {chance.popular(min(chance.rows, LARGEST[kind.name]))}"
    match kind.category:
        case "N":
            suited = (ends for names, ends in _RANGES.items() if re.fullmatch(names, name))
            least, most = (1, 10**15) if chance.is_distinct else next(suited, _USUAL_RANGE)
            return number(kind, chance, Decimal(least), Decimal(most))
        case "S":
            return text.usual(name, chance, next(iter(kind.modifiers), None))
        case "B":
            return chance.happens(0.05 if RARE.fullmatch(name) else 0.5)
        case "E" if kind.labels:
            return chance.one_of(kind.labels)
        case "A":
            return _array(kind.parts[0], name, chance)
        case "C":
            fields = (_cast(part, chance.another(place)) for place, part in enumerate(kind.parts))
            return f"ROW({', '.join(fields)})"
        case "R" if kind.parts:
            return _range(kind)
    if kind.name == "uuid":
        return text.uuid(chance, chance.popular(chance.rows) if is_reference else "n")
    return _of_other_type(kind, chance)


def _cast(kind: Type, chance: Chance, name: str = "") -> str:
    return f"({of_type(kind, name, chance)})::{kind.sql}"


def _of_other_type(kind: Type, chance: Chance) -> str:
    size = next(iter(kind.modifiers), 8)
    match kind.name:
        case "date" | "timestamp" | "timestamptz":
            return _moment(kind, chance, 0)
        case "time" | "timetz":
            return f"time '00:00' + {chance.below(24 * 3600)} * interval '1 second'"
        case "interval":
            return f"(1 + {chance.below(10_000)}) * interval '1 minute'"
        case "json" | "jsonb":
            return json_object(chance, ())
        case "bytea":
            return f"decode({chance.digest()}, 'hex')"
        case "inet" | "cidr":
            return f"inet '10.0.0.0' + {chance.below(2**24)}"
        case "macaddr" | "macaddr8":
            return f"left({chance.digest()}, 12)"
        case "bit" | "varbit":
            return patterns.matching(f"[01]{{{size}}}", chance)
        case "tsvector":
            return f"to_tsvector('simple', {words.phrase(chance, 128)})"
        case "ltree":
            return f"replace({words.phrase(chance, words.CELL)}, ' ', '.') || n"
        case "xml":
            return f"xmlelement(name text, {words.phrase(chance, 64)})"
        case "hstore":
            return f"'name=>' || {words.word(chance)}"
        case "point":
            return f"point(80 * {chance.fraction}, 80 * {chance.another('y').fraction})"
        case "vector" | "halfvec":
            return f"ARRAY(SELECT sin(n * 1.0 * i) FROM generate_series(1, {size}) AS i)"
    raise NoValue


def number(kind: Type, chance: Chance, least: Decimal, most: Decimal) -> str:
    """With cents, if the type has room for them."""
    digits, scale = kind.modifiers or (17, 0 if kind.name in LARGEST else 2)
    step = Decimal(10) ** -min(scale, 2)
    largest = Decimal(LARGEST.get(kind.name) or Decimal(10) ** (digits - scale) - step)
    least, most = max(least, -largest) if least < largest else step, min(most, largest)
    count = min(max(int((most - least) / step) + 1, 1), LARGEST["int8"])
    return f"({least:f}) + {chance.below(count)} * {step:f}"


def between(first: str, last: str, chance: Chance) -> str:
    """Times rise with the row's number, as they do in a table that grew."""
    start = f"timestamptz {quote(first)}"
    span = f"(timestamptz {quote(last)} - {start})"
    return f"{start} + {span} * ((n - 1) % {chance.rows} / {chance.rows}::float8)"


def _moment(kind: Type, chance: Chance, day: int) -> str:
    if kind.name == "date" and chance.is_distinct:
        return f"date '{LAST_DAY}' - {chance.below(500_000)}::int"
    moment = between(FIRST_DAY, LAST_DAY, chance)
    return f"{moment} + ({day} + {chance.fraction}) * interval '1 day'" if day else moment


def json_object(chance: Chance, keys: Sequence[str]) -> str:
    """`keys` are those that the schema reads. Each gets digits, which suit most casts."""
    fields = {"name": words.phrase(chance, words.CELL), "count": chance.another(0).below(100)}
    fields |= dict.fromkeys(keys, "n::text")
    return f"jsonb_build_object({', '.join(f'{quote(k)}, {v}' for k, v in fields.items())})"


def _array(element: Type, name: str, chance: Chance) -> str:
    if element.checks:
        return "'{}'"
    chances = chance, chance.another(2), chance.another(3)
    items = ", ".join(_cast(element, each, name.removesuffix("s")) for each in chances)
    return f"(ARRAY[{items}])[1:1 + {chance.another('length').below(3)}]"


def _range(kind: Type) -> str:
    """They never overlap, as an exclusion constraint may ask."""
    (bound,) = kind.parts
    ends = ["10 * n", "10 * n + 5"]
    if bound.category == "D":
        step = "1 day" if bound.name == "date" else "30 minutes"
        ends = [
            f"timestamptz '{FIRST_DAY}' + {end} * interval '{step}'" for end in ("n", "(n + 1)")
        ]
    return f"{kind.sql}({', '.join(f'({end})::{bound.sql}' for end in ends)})"
