"""The words and tables that every report shares. All of it is plain text, for each to escape."""

from dataclasses import dataclass

from headroom.result import Check, Figures, Result
from headroom.text import printable
from headroom.units import show_ms, show_rate, show_share

_ORDER = {"fail": 0, "inconclusive": 1, "pass": 2}
_LIMITED_BY = {"server": "the server", "generator": "the generator", "max_rate": "--max-rate"}
_ADVICE = {
    "interrupted": "run it again, to the end.",
    "worker_lost": "find out why the worker went, then run it again.",
    "no_recovery": "read the server's log: it should come back by itself after overload.",
    "generator": "add --processes or --workers, or lower the rate, and run it again.",
    "out_of_steps": "run it again from a higher --rate.",
    "route_missing": "name the route in capacity.toml as the table of routes does.",
    "no_requests": "raise --rate or --duration.",
    "no_success": "check the address and the server's log: nothing worked.",
    "regression": "find what changed since the baseline, or record a new one with --json.",
}


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    numeric: range

    def __post_init__(self) -> None:
        self.rows = [[printable(cell) for cell in row] for row in self.rows]


def headline(result: Result) -> str:
    if result.command == "peak":
        return f"peak of {show_rate(result.achieved_rate)} in {result.duration_s:.0f} s"
    if result.command != "find":
        offered, achieved = show_rate(result.offered_rate or 0), show_rate(result.achieved_rate)
        return f"{offered} offered for {result.duration_s:g} s, {achieved} achieved"
    if not result.capacity:
        return "no rate held the limits"
    capacity = show_rate(result.capacity)
    limit = _LIMITED_BY.get(result.limited_by or "")
    exact = result.limited_by == "server" and result.verdict != "inconclusive"
    return f"capacity {'' if exact else 'at least '}{capacity}" + (
        f", limited by {limit}" if limit else ""
    )


def checks(result: Result) -> list[Check]:
    """The worst first."""
    return sorted(result.checks, key=lambda check: _ORDER[check.verdict])


def advice(result: Result) -> str:
    if result.reasons:
        if (code := result.reasons[0].code) in _ADVICE:
            return _ADVICE[code]
        if result.command == "peak":
            return "read the server's log, or try fewer --connections."
        if result.command == "find":
            return "mend the errors or the slowest route, or loosen the limits."
        return "run `headroom find` to see what rate holds."
    if result.sizing:
        target, replicas = result.sizing.target, result.sizing.replicas
        return (
            f"deploy {replicas} replicas, and prove it with `headroom check --rate {target:.10g}`."
        )
    if result.limited_by == "max_rate":
        return "raise --max-rate to find the server's own limit."
    if result.command == "find":
        return "add --target with the rate that you expect, to size a fleet."
    return "run `headroom find` to see the highest rate that holds the limits."


def sizing_title(result: Result) -> str:
    if not (sizing := result.sizing):
        return ""
    return (
        f"For {show_rate(sizing.target)}: {sizing.replicas} replicas, "
        f"each with MAX_IN_FLIGHT={sizing.max_in_flight}"
    )


def _cells(figures: Figures) -> list[str]:
    latencies = (getattr(figures.latency_ms, name, None) for name in ("p50", "p95", "p99", "max"))
    return [f"{figures.requests:,}", f"{figures.failures:,}", *map(show_ms, latencies)]


def tables(result: Result, most_rows: int | None = None) -> list[Table]:
    figures = ["requests", "failed", "p50", "p95", "p99", "max"]
    steps = [[show_rate(s.offered_rate), s.verdict, *_cells(s)] for s in result.steps]
    routes = [[route.name, *_cells(route)] for route in result.routes]
    errors = [[f"{error.count:,}", error.route, error.message] for error in result.errors]
    for rows in (routes, errors):
        if most_rows and len(rows) > most_rows:
            more = f"and {len(rows) - most_rows} more"
            rows[most_rows:] = [[more] + [""] * (len(rows[0]) - 1)]
    if len(routes) > 1:
        routes.append(["all", *_cells(result)])
    at = f" at {show_rate(result.offered_rate or 0)}" if result.steps else ""
    every = [
        Table("Steps", ["rate", "verdict", *figures], steps, range(2, 8)),
        Table(f"Routes{at}", ["route", *figures], routes, range(1, 7)),
        Table(f"Errors{at}", ["count", "route", "error"], errors, range(1)),
    ]
    return [table for table in every if table.rows]


def conditions(result: Result) -> dict[str, str]:
    shown = {"started": result.started_at, "measured": f"{result.duration_s:g} s"}
    if generator := result.generator:
        shown["generator"] = (
            f"processes: {generator.processes}, users: {generator.users:,}, "
            f"CPU: {show_share(generator.cpu_share)} of a core, "
            f"behind: {show_share(generator.stalled_share)} of the time"
        )
    return shown | result.conditions
