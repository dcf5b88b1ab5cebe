"""The parts of a report that show the inside of the server. All of it is plain text."""

import math
import re
from dataclasses import dataclass
from textwrap import shorten

from headroom.options.units import show_bytes, show_ms, show_number, show_share
from headroom.result import Change, Result, Route

# Each thing that a request's time goes on: its name in a report, and its colour.
KINDS = {
    "cpu": ("CPU", "#2563eb"),
    "blocked": ("blocking the loop", "#dc2626"),
    "queue": ("queued", "#94a3b8"),
    "starved": ("waiting for a CPU", "#93c5fd"),
    "thread": ("waiting for a thread", "#9333ea"),
    "connection": ("waiting for a connection", "#db2777"),
    "query": ("queries", "#d97706"),
    "outbound": ("outbound calls", "#0d9488"),
    "other": ("other waits", "#d6d3d1"),
}
_COLUMNS = {
    "blocked": "blocked",
    "thread": "thread wait",
    "connection": "conn. wait",
    "query": "query wait",
    "outbound": "outbound",
}
_LEAST_MS = 0.5
_LONG_LIST = re.compile(r"SELECT (?:(?! FROM )[^()]){100,} FROM")  # of columns, as an ORM writes it
_LONGEST_STATEMENT = 600
_COMPARED = {
    "cpu_ms": "CPU",
    "queries": "queries",
    "query_ms": "query wait",
    "blocked_ms": "blocked",
    "reply_bytes": "reply",
    "p50_ms": "p50",
    "p95_ms": "p95",
    "p99_ms": "p99",
    "failed": "failed",
    "memory_bytes": "memory",
    "leak_bytes": "growth a request",
}
_ONLY_IF_WORSE = ("reply_bytes", "p99_ms")  # or the table would be too wide for a terminal


def cost_columns(routes: list[Route]) -> dict[str, list[str]]:
    """Each column's cells. A column in which no route has anything to show is left out."""
    columns = {}
    if any(route.cpu_ms is not None for route in routes):
        columns["CPU"] = [show_ms(route.cpu_ms) for route in routes]
    if any(route.queries for route in routes):
        columns["queries"] = ["-" if r.queries is None else show_number(r.queries) for r in routes]
    for kind, title in _COLUMNS.items():
        values = [route.server_ms.get(kind, 0) for route in routes]
        if max(values, default=0) >= _LEAST_MS:
            columns[title] = [show_ms(ms if ms >= _LEAST_MS / 10 else None) for ms in values]
    return columns


def change_columns(changes: list[Change]) -> dict[str, list[str]]:
    columns = {}
    for name, title in _COMPARED.items():
        least = math.inf if name in _ONLY_IF_WORSE else _LEAST_MS if name == "blocked_ms" else 0
        values = (value or 0 for change in changes for value in change.figures.get(name, ()))
        if any(value > least for value in values) or any(name in c.worse for c in changes):
            columns[title] = [_before_and_after(change, name) for change in changes]
    return columns


def _before_and_after(change: Change, name: str) -> str:
    show = show_share if name == "failed" else show_bytes if "bytes" in name else show_number
    was, now = ("-" if v is None else show(v) for v in change.figures.get(name, (None, None)))
    if was == now == "-":
        return "-"
    mark, unit = "▲ " if name in change.worse else "", " ms" if name.endswith("_ms") else ""
    return f"{mark}{was} → {now}{unit}"


def why(result: Result) -> list[str]:
    """The diagnosis, with the place in the code on a line of its own."""
    if not (found := result.diagnosis):
        return []
    statement = shorten(_LONG_LIST.sub("SELECT … FROM", found.statement or ""), _LONGEST_STATEMENT)
    if found.plan:
        return [found.message, statement, found.plan]
    function = (found.location or "").rpartition(" in ")[2]
    first, place, rest = found.message.rpartition(f" in {function}(), ")
    lines = [first, f"{place}{rest}".lstrip()] if place else [found.message]
    return [*lines, statement] if statement else lines


@dataclass
class Bar:
    route: str
    total: str
    parts: list[tuple[str, str, float]]  # what to call it, its colour, and its share


def bars(result: Result) -> list[Bar]:
    """Where the time of each route's average request went."""
    alike: dict[tuple[float, ...], list[str]] = {}  # the URLs of one route share their costs
    for route in (result.broken_step or result).routes:
        spent = tuple(route.server_ms.get(kind, 0) for kind in KINDS)
        alike.setdefault(spent, []).append(route.name)
    drawn = []
    for spent, (first, *more) in alike.items():
        if total := sum(spent):
            parts = [
                (f"{name}: {show_ms(ms)}", colour, ms / total)
                for (name, colour), ms in zip(KINDS.values(), spent, strict=True)
                if ms
            ]
            label = f"{first} and {len(more)} more" if more else first
            drawn.append(Bar(label, show_ms(total), parts))
    return drawn
