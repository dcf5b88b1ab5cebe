"""The words and tables that every report shares. All of it is plain text, for each to escape."""

from collections.abc import Iterator
from dataclasses import dataclass

from headroom.analysis import unmeasured
from headroom.analysis.comparison.judge import WORKERS
from headroom.analysis.fleet.replica import in_words
from headroom.options.units import show_count, show_ms, show_range, show_rate, show_share
from headroom.report.content import inside
from headroom.result import Check, Curve, Drill, Error, Figures, Result, Route, Sizing, Unjudged
from headroom.wire.text import printable

_ORDER = {"fail": 0, "inconclusive": 1, "pass": 2}
_FIGURES = ("requests", "failed", "p50", "p95", "p99", "max")
_MOST_TABLES = 4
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
    if result.command == "compare":
        return checks(result)[0].message
    if result.command == "peak":
        return f"peak of {show_rate(result.achieved_rate)} in {result.duration_s:.0f} s"
    if result.command != "find":
        offered, achieved = show_rate(result.offered_rate or 0), show_rate(result.achieved_rate)
        return f"{offered} offered for {result.duration_s:g} s, {achieved} achieved"
    if any(unmeasured.is_gap(check) for check in result.checks) or result.has_reason("unsteady"):
        return "the capacity is unknown"
    if not result.capacity:
        return "no rate held the limits"
    capacity = show_rate(result.capacity)
    limit = _LIMITED_BY.get(result.limited_by or "")
    exact = result.limited_by == "server" and result.verdict != "inconclusive"
    found = f"capacity {capacity}" if exact else f"capacity at least {capacity}"
    return f"{found}, limited by {limit}" if limit else found


def checks(result: Result) -> list[Check]:
    """The worst first."""
    return sorted(result.checks, key=lambda check: _ORDER[check.verdict])


def sizing_title(sizing: Sizing) -> str:
    title = f"For {show_rate(sizing.target)}: {sizing.replicas} replicas"
    if size := in_words(sizing.replica_cpus, sizing.replica_memory):
        title += f" of {size}"
    if sizing.db_connections:
        title += f", with {sizing.db_connections} database connections"
    elif not size and sizing.sets_max_in_flight:
        title += f", each with MAX_IN_FLIGHT={sizing.max_in_flight}"
    if sizing.db_cpus:
        title += f"; the database needs {show_count(sizing.db_cpus, 'CPU')}"
    if sizing.extrapolated:
        least, most = sizing.replica_range or (0, 0)
        title += f" (extrapolated{f': {show_range(least, most)}' if least != most else ''})"
    return title


def service(result: Result) -> str:
    if not (found := result.service):
        return ""
    commit = found.commit and f"commit {found.commit}"
    image = found.image and f"image {found.image}"
    replica = found.replica and f"one replica is {found.replica}"
    return "; ".join(filter(None, [", ".join(filter(None, [found.name, commit, image])), replica]))


def data(result: Result) -> str:
    if result.data is None:
        return result.conditions.get("data", "")
    largest = sorted(((n, table) for table, n in result.data.items() if n), key=lambda t: -t[0])
    if not largest:
        return "no rows, so every query was as quick as it can be"
    named = [f"{table} {count:,}" for count, table in largest[:_MOST_TABLES]]
    if others := len(result.data) - len(named):
        named.append(f"and {show_count(others, 'other table')}")
    return f"{sum(result.data.values()):,} rows: {', '.join(named)}"


def versions(result: Result) -> str:
    names = {"runtime": "headroom-runtime", "headroom": "headroom-loadtest"}
    known = result.conditions
    return ", ".join(f"{name} {known[key]}" for key, name in names.items() if key in known)


def _cells(figures: Figures) -> list[str]:
    latencies = (getattr(figures.latency_ms, name, None) for name in ("p50", "p95", "p99", "max"))
    return [f"{figures.requests:,}", f"{figures.failures:,}", *map(show_ms, latencies)]


def tables(result: Result, most_rows: int | None = None) -> list[Table]:
    steps = [[show_rate(s.offered_rate), s.verdict, *_cells(s)] for s in result.steps]
    at = at_rate(result)
    served = [route for route in result.routes if not route.own]
    own = [route for route in result.routes if route.own]
    every = [
        *(_drill_tables(result.drill) if result.drill else []),
        Table("Steps", ["rate", "verdict", *_FIGURES], steps, range(2, 8)),
        _migrations(result),
        *_changes(result),
        _routes(f"Routes{at}", served, most_rows, result),
        _streams(f"Event streams{at}", served, most_rows),
        _routes(f"The locustfile's own events{at}", own, most_rows),
        _errors(f"Errors{at}", result.errors, most_rows),
        _unjudged(f"Also sent{at}, and not judged", result, most_rows),
    ]
    if step := result.broken_step:
        at = f"{at_broken_rate(result)}, the step that broke"
        every.append(_routes(f"Routes{at}", [r for r in step.routes if not r.own], most_rows))
        every.append(_errors(f"Errors{at}", step.errors, most_rows))
    return [table for table in every if table.rows]


def _shortened(rows: list[list[str]], most: int | None) -> list[list[str]]:
    if not most or len(rows) <= most:
        return rows
    return [*rows[:most], [f"and {len(rows) - most} more"] + [""] * (len(rows[0]) - 1)]


def _routes(
    title: str, routes: list[Route], most_rows: int | None, total: Figures | None = None
) -> Table:
    costs = inside.cost_columns(routes)
    rows = [
        [r.name, *_cells(r), *(cells[n] for cells in costs.values())] for n, r in enumerate(routes)
    ]
    rows = _shortened(rows, most_rows)
    if total and len(rows) > 1:
        rows.append(["all", *_cells(total), *[""] * len(costs)])
    return Table(title, ["route", *_FIGURES, *costs], rows, range(1, 7 + len(costs)))


def _errors(title: str, errors: list[Error], most_rows: int | None) -> Table:
    rows = [
        [f"{error.count:,}", error.route, ": ".join(filter(None, [error.message, error.detail]))]
        for error in errors
    ]
    return Table(title, ["count", "route", "error"], _shortened(rows, most_rows), range(1))


def _streams(title: str, routes: list[Route], most_rows: int | None) -> Table:
    rows = [
        [route.name, show_ms(stream.first_event_ms), show_ms(stream.gap_ms), f"{stream.open:,}"]
        for route in routes
        if (stream := route.stream)
    ]
    columns = ["route", "first event, p99", "longest gap", "open at once"]
    return Table(title, columns, _shortened(rows, most_rows), range(1, 4))


def _unjudged(title: str, result: Result, most_rows: int | None) -> Table:
    sent = result.unjudged or Unjudged()
    rows = _shortened(
        [[route.name, "on_start, or at the end", *_cells(route)] for route in sent.unpaced],
        most_rows,
    )
    if sent.warmup:
        requests, failures = (
            sum(r.requests for r in sent.warmup),
            sum(r.failures for r in sent.warmup),
        )
        rows.append(
            [
                "all",
                "the warm-up",
                *_cells(Figures(requests=requests, failures=failures, latency_ms=None)),
            ]
        )
    width = 2 + (len(_FIGURES) if sent.unpaced else 2)  # the warm-up has only its counts
    return Table(
        title, ["route", "in", *_FIGURES][:width], [row[:width] for row in rows], range(2, width)
    )


def _migrations(result: Result) -> Table:
    def time(seconds: float) -> str:
        return show_ms(seconds * 1000 or None)

    rows = [
        [
            m.name,
            *map(time, (m.seconds, m.blocked_reads_s, m.blocked_writes_s)),
            ", ".join(m.tables),
        ]
        for m in result.migrations
    ]
    columns = ["migration", "took", "blocked reads", "blocked writes", "of"]
    return Table("New migrations, on the seeded rows", columns, rows, range(1, 4))


def _changes(result: Result) -> Iterator[Table]:
    routes = [change for change in result.changes if change.route != WORKERS]
    workers = [change for change in result.changes if change.route == WORKERS]
    title = f"One request, before → after, at {show_rate(result.offered_rate or 0)}"
    for heading, first, changes in (
        (title, "route", routes),
        ("Memory, before → after", "of", workers),
    ):
        changes.sort(key=lambda change: not change.worse)
        columns = inside.change_columns(changes)
        rows = [[c.route, *(cells[n] for cells in columns.values())] for n, c in enumerate(changes)]
        yield Table(heading, [first, *columns], rows, range(1, 1 + len(columns)))


def at_broken_rate(result: Result) -> str:
    """Says which run the diagnosis, and the charts of the server, are from."""
    step = result.broken_step
    return f" at {show_rate(step.offered_rate)}" if step else at_rate(result)


def at_rate(result: Result) -> str:
    """Says which of several runs the figures are from."""
    several = result.steps or (result.drill and result.drill.points)
    return f" at {show_rate(result.offered_rate or 0)}" if several else ""


def curve_in_words(curve: Curve) -> str:
    return (
        f"Fitted curve: {show_rate(curve.single)} for one replica, "
        f"contention {curve.contention:.3f}, coherence {curve.coherence:.4f}"
    )


def _drill_tables(drill: Drill) -> list[Table]:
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
    pods = {"new": "the new pods", "old": "the old pods, or no pod"}
    failures = [[f"{count:,}", pods[age]] for age, count in drill.failures_by_pods.items()]
    columns = ["replicas", "capacity", "efficiency", "node CPU", "limited by", "shares"]
    return [
        Table("Capacity", columns, counts, range(4)),
        Table("Phases", ["phase", "time", *_FIGURES, "node CPU"], phases, range(1, 9)),
        Table("Failures by pods", ["count", "answered by"], failures, range(1)),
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
