"""`loadtest/data.toml`, which says how many rows each table gets."""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from headroom_runtime.errors import ConfigError
from headroom_runtime.project import read_toml

FILE = Path("loadtest/data.toml")
MOST_ROWS = 10**9
_USUAL_ROWS = 100_000
_USUAL_TOTAL = 3_000_000  # so that a schema of hundreds of tables takes minutes, not hours
_KEYS = ("rows", "function", "tables")
_COUNT = re.compile(r"([0-9]+|[0-9]{1,3}(?:[,_][0-9]{3})+) ?([km]?)", re.IGNORECASE)


@dataclass(frozen=True)
class DataFile:
    rows: int | None = None
    function: str | None = None
    tables: Mapping[str, int] = field(default_factory=dict)

    def counts(self, names: Collection[str]) -> dict[str, int]:
        usual = min(_USUAL_ROWS, 1000 * math.ceil(_USUAL_TOTAL / 1000 / max(len(names), 1)))
        typical = usual if self.rows is None else self.rows
        return {name: self.tables.get(name, typical) for name in names}

    def refuse_unknown(self, names: Collection[str]) -> None:
        """A mistyped table would be measured at the wrong size."""
        for name in sorted(self.tables.keys() - names):
            near = difflib.get_close_matches(name, names, 1)
            fix = f'did you mean "{near[0]}"?' if near else "remove that line"
            raise ConfigError(f'{FILE}: the migrations make no table "{name}"; {fix}')


def in_effect(root: Path) -> DataFile:
    """The file, which need not exist, under make's ROWS."""
    found = read(root)
    rows = typed_rows()
    if rows is None:
        return found
    return replace(found, rows=rows, tables=found.tables if rows else {})


def typed_rows() -> int | None:
    text = os.environ.get("HEADROOM_ROWS", "").strip()
    return _count("ROWS", text) if text else None


def read(root: Path) -> DataFile:
    given = read_toml(root / FILE) if (root / FILE).exists() else {}
    for key in given.keys() - _KEYS:
        where = "a table's rows go under [tables]"
        if key == "migrate":
            where = "that goes under [tool.headroom] in pyproject.toml"
        raise ConfigError(f'{FILE}: "{key}" is not one of {", ".join(_KEYS)}; {where}')
    function, tables = given.get("function"), given.get("tables", {})
    if function is not None and not re.fullmatch(r"[\w.]+:[\w.]+", str(function)):
        raise ConfigError(f'{FILE}: "{function}" is not a function; write it like "shop.seed:fill"')
    if not isinstance(tables, dict):
        raise ConfigError(f"{FILE}: write [tables] on a line, and then lines like reviews = 5000")
    rows = _count(f"{FILE}: rows", given["rows"]) if "rows" in given else None
    return DataFile(rows, function, dict(_tables(tables)))


def _tables(given: dict[str, Any], schema: str = "") -> Iterator[tuple[str, int]]:
    """TOML reads `sales.orders = 5` as a table within a table."""
    for name, value in given.items():
        if isinstance(value, dict):
            yield from _tables(value, f"{schema}{name}.")
        elif name == "function" and isinstance(value, str):
            raise ConfigError(f"{FILE}: function must come before the line [tables]")
        else:
            name = f"{schema}{name}".removeprefix("public.")
            yield name, _count(f"{FILE}: {name}", value)


def _count(what: str, value: object) -> int:
    text = f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)
    if not (match := _COUNT.fullmatch(text.strip()[:40])):
        raise ConfigError(f'{what}: "{value}" is not a number of rows; write it like 100000 or 2m')
    count: int = int(match[1].replace(",", "")) * {"": 1, "k": 1000, "m": 10**6}[match[2].lower()]
    if count > MOST_ROWS:
        raise ConfigError(f"{what}: {text} is above the limit of {MOST_ROWS:,} rows in a table")
    return count
