"""Builds the settings: flags beat capacity.toml, which beats the defaults."""

import codecs
import difflib
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from headroom.errors import CannotRun
from headroom.options.settings import OPTIONS, Settings
from headroom.result import Limits

FORMAT = 1
_PLACES = (Path("capacity.toml"), Path("loadtest/capacity.toml"))
_ROUTE_KEYS = ("p50", "p95", "p99", "max-errors")
# A file in a checkout must not choose a cluster, or consent for its user.
_FLAGS_ONLY = {"context", "yes"}


def discover() -> Path | None:
    return next((place for place in _PLACES if place.is_file()), None)


def load(
    flags: Mapping[str, Any], file: Path | None = None, defaults: Mapping[str, str] | None = None
) -> Settings:
    """`flags` holds what was typed, by the options' keys."""
    values: dict[str, Any] = {"routes": {}}
    for key, option in OPTIONS.items():
        default = (defaults or {}).get(key, option.default)
        unset: list[Any] | None = [] if option.repeats else None
        values[key] = option.parse(default) if default else unset
    if file:
        values |= _read(file)
    if "url" in flags:
        values["base-url"] = None
    for key, typed in flags.items():
        value = parse(key, typed, "URL" if key == "url" else f"--{key}")
        values[key] = _add_headers(values[key], value) if key == "header" else value
    return Settings(**{key.replace("-", "_"): value for key, value in values.items()})


def parse(key: str, typed: Any, where: str) -> Any:
    option = OPTIONS[key]
    items = typed if option.repeats and isinstance(typed, list | tuple) else [typed]
    if any(isinstance(item, list | dict) for item in items):
        raise CannotRun(f"{where}: expected a value like {option.metavar}, not a list or a table")
    try:
        parsed = [option.parse(str(item)) for item in items]
    except ValueError as error:
        raise CannotRun(f"{where}: {error}") from None
    return parsed if option.repeats else parsed[0]


def _add_headers(old: list[tuple[str, str]], new: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return list({name.lower(): (name, value) for name, value in old + new}.values())


def _read(file: Path) -> dict[str, Any]:
    table = _parse_toml(file)
    if "format" not in table:
        raise CannotRun(f"{file}: the format is missing; make `format = {FORMAT}` the first line")
    if str(found := table.pop("format")).strip() != str(FORMAT):
        raise CannotRun(f"{file}: this headroom reads `format = {FORMAT}`, not {found!r}")
    _refuse_unknown(table, [*OPTIONS, "routes"], str(file))
    for key in table.keys() & _FLAGS_ONLY:
        raise CannotRun(
            f"{file}: `{key}` is accepted only on the command line; remove it, and pass --{key}"
        )
    values: dict[str, Any] = {"routes": _read_routes(table.pop("routes", {}), file)}
    for key, typed in table.items():
        value = parse(key, typed, f"{file}: {key}")
        values[key] = file.parent / value if isinstance(value, Path) else value
    return values


def _read_routes(routes: Any, file: Path) -> dict[str, Limits]:
    if not isinstance(routes, dict) or not all(isinstance(t, dict) for t in routes.values()):
        raise CannotRun(f'{file}: give each route a table of its own, like [routes."GET /items"]')
    limits = {}
    for route, table in routes.items():
        where = f'{file}: [routes."{route}"]'
        _refuse_unknown(table, _ROUTE_KEYS, where)
        given = {key: parse(key, typed, f"{where} {key}") for key, typed in table.items()}
        p50, p95, p99, max_errors = map(given.get, _ROUTE_KEYS)
        limits[route.strip()] = Limits(p50, p95, p99, max_errors)
    return limits


def _refuse_unknown(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key in known:
            continue
        if key in OPTIONS:
            fix = "move it above the first [routes] table"
        elif close := difflib.get_close_matches(key.lower(), known, n=1):
            fix = f'did you mean "{close[0]}"?'
        else:
            fix = f"the keys are {', '.join(known)}"
        raise CannotRun(f'{where}: unknown key "{key}"; {fix}')


def _parse_toml(file: Path) -> dict[str, Any]:
    try:
        raw = file.read_bytes()
        # Windows PowerShell writes UTF-16.
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = re.sub(r"\r\n?", "\n", raw.decode("utf-16" if wide else "utf-8-sig"))
        return tomllib.loads(text)
    except OSError as error:
        raise CannotRun(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CannotRun(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise CannotRun(
            f"{file}: {error}; write each key once, and put text and values with units "
            'in straight quotes, like p99 = "250ms"'
        ) from None
