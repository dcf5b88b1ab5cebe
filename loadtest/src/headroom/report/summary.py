"""The words and tables that every report shares. All of it is plain text, for each to escape."""

from dataclasses import dataclass

from headroom.result import Check, Curve, Drill, Figures, Result
from headroom.text import printable
from headroom.units import show_ms, show_rate, show_share

_ORDER = {"fail": 0, "inconclusive": 1, "pass": 2}
_LIMITED_BY = {
    "server": "the server",
    "generator": "the generator",
    "max_rate": "--max-rate",
    "node": "the node's CPU",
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
    if result.drill:
        return f"{result.drill.kind} drill: {result.drill.summary}"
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


def sizing_title(result: Result) -> str:
    if not (sizing := result.sizing):
        return ""
    guessed = " (extrapolated)" if sizing.extrapolated else ""
    return (
        f"For {show_rate(sizing.target)}: {sizing.replicas} replicas{guessed}, "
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
    at = at_rate(result)
    every = [
        *(_drill_tables(result.drill, figures) if result.drill else []),
        Table("Steps", ["rate", "verdict", *figures], steps, range(2, 8)),
        Table(f"Routes{at}", ["route", *figures], routes, range(1, 7)),
        Table(f"Errors{at}", ["count", "route", "error"], errors, range(1)),
    ]
    return [table for table in every if table.rows]


def at_rate(result: Result) -> str:
    """Says which of several runs the figures are from."""
    several = result.steps or (result.drill and result.drill.points)
    return f" at {show_rate(result.offered_rate or 0)}" if several else ""


def curve_in_words(curve: Curve) -> str:
    return (
        f"Fitted curve: {show_rate(curve.single)} for one replica, "
        f"contention {curve.contention:.3f}, coherence {curve.coherence:.4f}"
    )


def _drill_tables(drill: Drill, figures: list[str]) -> list[Table]:
    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.0%}"

    counts = [
        [
            str(point.replicas),
            show_rate(point.capacity),
            share(point.efficiency),
            share(point.node_cpu),
            _LIMITED_BY.get(point.limited_by or "", "-"),
            " ".join(map(share, point.shares.values())) or "-",
        ]
        for point in drill.points
    ]
    phases = [[p.name, f"{p.start}-{p.end} s", *_cells(p), share(p.node_cpu)] for p in drill.phases]
    events = [[f"{event.second:g} s", event.message] for event in drill.events]
    columns = ["replicas", "capacity", "efficiency", "node CPU", "limited by", "shares"]
    return [
        Table("Capacity", columns, counts, range(4)),
        Table("Phases", ["phase", "time", *figures, "node CPU"], phases, range(1, 9)),
        Table("Events", ["time", "event"], events, range(1)),
    ]


def conditions(result: Result) -> dict[str, str]:
    shown = {"started": result.started_at, "measured": f"{result.duration_s:g} s"}
    if generator := result.generator:
        shown["generator"] = (
            f"processes: {generator.processes}, users: {generator.users:,}, "
            f"CPU: {show_share(generator.cpu_share)} of a core, "
            f"behind: {show_share(generator.stalled_share)} of the time"
        )
    return shown | result.conditions
