"""The report's charts, as SVG. Only numbers and fixed words go into them."""

import itertools
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pygal
from pygal.style import Style

from headroom.options.units import show_number, show_rate
from headroom.report.content import summary
from headroom.result import Drill, Event, Result, Second, Server, Sizing

_BLUE, _GREY, _RED, _GREEN = "#2563eb", "#64748b", "#dc2626", "#15803d"
_EVENT_COLOURS = ("#d97706", "#9333ea", "#0d9488", "#db2777", "#4d7c0f")
_MOST_POINTS = 300
_RANDOM_ID = r"(?<=chart-)[0-9a-f-]{36}"  # the same result must give the same page

Points = Sequence[tuple[float, float | None]]


@dataclass
class Line:
    name: str
    colour: str
    points: Points
    guide: bool = False


@dataclass
class Chart:
    title: str
    caption: str
    lines: list[Line]
    svg: str


def draw(result: Result) -> Iterator[Chart]:
    at, drill = summary.at_rate(result), result.drill
    if drill and any(point.capacity for point in drill.points):
        yield _against_replicas(drill, result.sizing)
    if any(step.latency_ms for step in result.steps):
        yield _against_rate(result)
    seconds = [second for second in result.timeline if second.second >= 0]
    events, when = (drill.events, "") if drill else ([], at)
    if any(second.p99_ms for second in seconds):
        yield _latency_over_time(seconds, events, result, when)
    if seconds:
        yield _errors_over_time(seconds, events, when)
    if seconds and drill and drill.replicas:
        yield _replicas_over_time(drill, seconds[-1].second)
    if result.distribution:
        yield _distribution(result, at)
    if result.server and result.server.timeline:
        yield from _server_over_time(result.server, summary.at_broken_rate(result))


def _server_over_time(server: Server, at: str) -> Iterator[Chart]:
    seconds = server.timeline
    lines = [
        Line("used", _BLUE, _over_time([(s.second, s.cpus) for s in seconds])),
        Line("available", _RED, [(0, server.cpus), (seconds[-1].second, server.cpus)], guide=True),
    ]
    yield _chart(f"The workers' CPU{at}", "This leaves out nginx's CPU.", lines, "seconds", "CPUs")
    lines = [Line("resident", _BLUE, _over_time([(s.second, s.memory_mb) for s in seconds]))]
    caption = "Pages that the workers share are counted for each of them."
    yield _chart(f"The workers' memory{at}", caption, lines, "seconds", "MiB")


def _against_rate(result: Result) -> Chart:
    measured = sorted(
        (step.offered_rate, step.latency_ms.p50, step.latency_ms.p99)
        for step in result.steps
        if step.latency_ms
    )
    lines = [
        Line("p99", _BLUE, [(rate, p99) for rate, _, p99 in measured]),
        Line("p50", _GREY, [(rate, p50) for rate, p50, _ in measured]),
        *_limit(result, 0, measured[-1][0]),
    ]
    ticks = _decades(lines)
    caption = "Each dot is one step."
    if result.capacity:
        name = "knee" if result.limited_by == "server" else "held"
        upright = [(result.capacity, ticks[0]), (result.capacity, ticks[-1])]
        lines.append(Line(f"{name} {show_rate(result.capacity)}", _GREEN, upright, guide=True))
        caption += " The upright line is the capacity."
    return _chart("Latency against rate", caption, lines, "requests a second", "ms", ticks)


def _against_replicas(drill: Drill, sizing: Sizing | None) -> Chart:
    first = drill.points[0]
    most = max(drill.points[-1].replicas, sizing.replicas if sizing else 0)
    lines = [
        Line("measured", _BLUE, [(point.replicas, point.capacity) for point in drill.points]),
        Line("linear", _GREY, [(0, 0), (most, first.capacity / first.replicas * most)], guide=True),
    ]
    caption = "The linear line scales the smallest count's capacity in proportion."
    if curve := drill.curve:
        counts = (1 + (most - 1) * step / 40 for step in range(41))
        lines.append(Line("fitted", _GREEN, [(n, curve.at(n)) for n in counts], guide=True))
        caption += f" {summary.curve_in_words(curve)}."
    if sizing:
        needed = sizing.target / sizing.utilisation
        lines.append(Line("needed for the target", _RED, [(0, needed), (most, needed)], guide=True))
    title, labels = "Capacity against replicas", _whole_numbers(most)
    return _chart(title, caption, lines, "replicas", "requests a second", x_labels=labels)


def _replicas_over_time(drill: Drill, end: float) -> Chart:
    counts = drill.replicas
    untils = [*(count.second for count in counts[1:]), max(end, counts[-1].second)]
    corners = [(t, c) for c, until in zip(counts, untils, strict=True) for t in (c.second, until)]
    lines = [
        Line("ready", _BLUE, [(second, count.ready) for second, count in corners]),
        Line("all", _GREY, [(second, count.total) for second, count in corners], guide=True),
    ]
    most = max(count.total for count in counts)
    lines += _marks(drill.events, 0, most)
    caption, labels = "All includes those starting or draining.", _whole_numbers(most)
    return _chart("Replicas over time", caption, lines, "seconds", "replicas", y_labels=labels)


def _whole_numbers(most: int) -> list[int]:
    return list(range(0, most + 1, max(math.ceil(most / 8), 1)))


def _marks(events: list[Event], low: float, high: float) -> list[Line]:
    return [
        Line(f"{e.second:g} s: {e.message}", colour, [(e.second, low), (e.second, high)], True)
        for e, colour in zip(events, itertools.cycle(_EVENT_COLOURS))
    ]


def _latency_over_time(
    seconds: list[Second], events: list[Event], result: Result, at: str
) -> Chart:
    lines = [
        Line("p99", _BLUE, _over_time([(s.second, s.p99_ms) for s in seconds])),
        Line("p50", _GREY, _over_time([(s.second, s.p50_ms) for s in seconds])),
        *_limit(result, 0, seconds[-1].second),
    ]
    ticks = _decades(lines)
    lines += _marks(events, ticks[0], ticks[-1])
    caption = "By the second in which each request was due."
    return _chart(f"Latency over time{at}", caption, lines, "seconds", "ms", ticks)


def _errors_over_time(seconds: list[Second], events: list[Event], at: str) -> Chart:
    lines = [
        Line("due", _GREY, _over_time([(s.second, s.requests) for s in seconds])),
        Line("failed", _RED, _over_time([(s.second, s.failures) for s in seconds])),
    ]
    lines += _marks(events, 0, max(second.requests for second in seconds))
    caption = "Requests never sent or never answered count too."
    return _chart(f"Errors over time{at}", caption, lines, "seconds", "requests a second")


def _distribution(result: Result, at: str) -> Chart:
    def nines(percent: float) -> float:
        return -math.log10(1 - percent / 100)

    points = [(nines(percent), ms) for percent, ms in result.distribution]
    marked = (p for p in (50, 90, 99, 99.9, 99.99) if nines(p) <= points[-1][0])
    labels = [{"value": nines(percent), "label": f"{percent:g}"} for percent in marked]
    lines = [Line("latency", _BLUE, points)]
    caption = "Successful requests, with the tail stretched out."
    return _chart(f"Distribution{at}", caption, lines, "percentile", "ms", x_labels=labels)


def _limit(result: Result, start: float, end: float) -> list[Line]:
    limit = result.limits.p99_ms
    return [Line("p99 limit", _RED, [(start, limit), (end, limit)], guide=True)] if limit else []


def _over_time(points: Points) -> Points:
    """Breaks the line where no load ran, as between the steps of a scale drill."""
    size = math.ceil(len(points) / _MOST_POINTS)
    line: list[tuple[float, float | None]] = []
    for _, numbered in itertools.groupby(enumerate(points), lambda pair: pair[1][0] - pair[0]):
        unbroken = [point for _, point in numbered]
        line += [*_thinned(unbroken, size), (unbroken[-1][0] + 1, None)]
    return line[:-1]


def _thinned(points: Points, size: int) -> Points:
    """Keeps the worst of each stretch, so that a long run's spikes survive."""
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    return [max(stretch, key=lambda point: point[1] or 0) for stretch in stretches]


def _decades(lines: list[Line]) -> list[float]:
    powers = [math.log10(y) for line in lines for _, y in line.points if y]
    return [10.0**power for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)]


def _chart(
    title: str,
    caption: str,
    lines: list[Line],
    x_title: str,
    y_title: str,
    logarithmic_ticks: list[float] | None = None,
    **options: Any,
) -> Chart:
    sizes = ("label", "major_label", "title")
    style = Style(
        background="transparent",
        plot_background="transparent",
        foreground="#475569",
        foreground_strong="#475569",
        foreground_subtle="#cbd5e1",
        guide_stroke_color="#e2e8f0",
        major_guide_stroke_color="#e2e8f0",
        font_family="system-ui, sans-serif",
        colors=[line.colour for line in lines],
        opacity=1,
        stroke_opacity=1,
        **{f"{name}_font_size": 14 for name in sizes},
    )
    if logarithmic_ticks:
        # pygal's own logarithmic mode would bend the x axis too.
        ticks = [{"value": math.log10(y), "label": show_number(y)} for y in logarithmic_ticks]
        options |= {"y_labels": ticks, "range": (ticks[0]["value"], ticks[-1]["value"])}
    else:
        options["range"] = (0, max(y or 0 for line in lines for _, y in line.points) * 1.1 or 1)
    chart = pygal.XY(
        style=style,
        width=480,
        height=270,
        margin=10,
        margin_right=24,
        js=[],
        x_title=x_title,
        y_title=y_title,
        value_formatter=show_number,
        x_value_formatter=show_number,
        max_scale=6,
        truncate_label=-1,
        show_legend=False,  # the page draws one that can wrap
        allow_interruptions=True,
        **options,
    )
    for line in lines:
        chart.add(
            "",
            [(x, math.log10(y) if y and logarithmic_ticks else y) for x, y in line.points],
            show_dots=not line.guide and len(line.points) <= 60,
            stroke_style={"width": 2, "dasharray": "6, 4" if line.guide else "none"},
        )
    chart.add_xml_filter(_without_extras)
    svg = chart.render(disable_xml_declaration=True)
    steady_id = f"{zlib.crc32(repr(lines).encode()):x}"
    return Chart(title, caption, lines, re.sub(_RANDOM_ID, steady_id, svg))


def _without_extras(tree: Any) -> Any:
    for parent in list(tree.iter()):
        for child in list(parent):
            # Tooltips would need a script from the network. A comment's tag is not text.
            if child.tag in ("script", "desc", "title") or not isinstance(child.tag, str):
                parent.remove(child)
    return tree
