"""SVG charts, a panel for each group. Their own white ground suits a light page and a dark one.

Drawn here, not by a library, so that the same results always give the same bytes.
"""

import math
from collections.abc import Iterator
from html import escape
from itertools import cycle

from benchmarks.shootout.contenders import CEILINGS, STACKS
from benchmarks.shootout.page.figures import Figure, Figures
from benchmarks.shootout.page.markdown import number
from benchmarks.shootout.page.tables import GROUPS
from benchmarks.shootout.workloads import JOBS, SWEEP

PANEL, TOP, ROW = 480, 62, 18
INK, FAINT, RED = "#1f2328", "#d0d7de", "#b42318"
OURS, TEXTBOOK, OTHER, CEILING = "#0072b2", "#e69f00", "#8c959f", "#d0d7de"
LINES = [OURS, "#009e73", TEXTBOOK, "#cc79a7", "#d55e00", "#56b4e9", INK]


def bars(figures: Figures, workload: str) -> str:
    ranked = {g: [f for f in figures.ranked(g, workload) if f.rounds] for g in GROUPS}
    load = JOBS[workload].load
    title = (
        f"{load.name}, {load.connections:,} connections: req/s, median and range; red had errors"
    )
    height = TOP + ROW * max(map(len, ranked.values())) + 6
    return _svg(title, height, {group: _bars(each) for group, each in ranked.items() if each})


def sweep(figures: Figures) -> str:
    names = {g: sorted({f.contender.name for f in figures.ranked(g, SWEEP[0])}) for g in GROUPS}
    height = TOP + 250 + ROW * max(map(len, names.values()))
    title = "small reply: req/s against connections; a hollow point had errors"
    return _svg(title, height, {group: _lines(figures, group, names[group]) for group in GROUPS})


def _bars(ranked: list[Figure]) -> Iterator[str]:
    left, width = 262, 160
    # A ceiling would flatten the rest, so its bar is cut short.
    scaled = [figure for figure in ranked if figure.contender not in CEILINGS] or ranked
    most = max((figure.spread[1] for figure in scaled), default=0) or 1
    for index, figure in enumerate(ranked):
        y, colour = TOP + ROW * index, _colour(figure)
        end, low, high = (left + width * min(x / most, 1) for x in (figure.rate, *figure.spread))
        weight = "bold" if colour == OURS else "normal"
        yield _text(left - 6, y + 4, figure.contender.title, "end", weight=weight)
        yield f'<path d="M{left} {y}H{end:.1f}" stroke="{colour}" stroke-width="12"/>'
        if figure.rate > most:
            yield f'<path d="M{end - 14} {y + 7}l6 -14" stroke="white" stroke-width="4"/>'
        else:
            yield f'<path d="M{low:.1f} {y}H{high:.1f}" stroke="{INK}"/>'
        ink = RED if figure.faults else INK
        yield _text(high + 5, y + 4, number(figure.rate), colour=ink, weight=weight)


def _lines(figures: Figures, group: str, names: list[str]) -> Iterator[str]:
    left, width, bottom, height = 70, 370, TOP + 200, 200
    counts = [JOBS[name].load.connections for name in SWEEP]
    xs = [left + width * math.log(n / counts[0], counts[-1] / counts[0]) for n in counts]
    series = {
        name: [(x, f) for x, w in zip(xs, SWEEP, strict=True) if (f := figures.get(name, group, w))]
        for name in names
    }
    most = max((f.rate for points in series.values() for _, f in points), default=0) or 1
    power = 10 ** math.floor(math.log10(most))
    step = next(power * n for n in (0.25, 0.5, 1, 2, 2.5) if 4 * power * n >= most)
    for tick in range(5):
        y = bottom - height * tick / 4
        yield f'<path d="M{left} {y}h{width}" stroke="{FAINT}"/>'
        yield _text(left - 8, y + 4, number(step * tick), "end")
    for x, count in zip(xs, counts, strict=True):
        yield _text(x, bottom + 18, f"{count:,}", "middle")
    for index, (name, colour) in enumerate(zip(names, cycle(LINES))):
        points = [(x, bottom - height * f.rate / (4 * step), f) for x, f in series[name]]
        key = bottom + 42 + ROW * index
        path = "".join(f"{'L' if n else 'M'}{x:.1f} {y:.1f}" for n, (x, y, _) in enumerate(points))
        dashes = ' stroke-dasharray="6 4"' if name.startswith("textbook") else ""
        pen = f'stroke="{colour}" stroke-width="2"'
        yield f'<path d="{path}M{left} {key}h26" fill="none" {pen}{dashes}/>'
        yield _text(left + 34, key + 4, figures.contenders[name].title)
        for x, y, figure in points:
            fill = "white" if figure.faults else colour
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{fill}" {pen}/>'


def _colour(figure: Figure) -> str:
    if figure.contender in STACKS:
        return OURS if figure.contender.name.startswith("ours") else TEXTBOOK
    return CEILING if figure.contender in CEILINGS else OTHER


def _text(
    x: float, y: float, words: str, anchor: str = "start", colour: str = INK, weight: str = "normal"
) -> str:
    style = f'text-anchor="{anchor}" fill="{colour}" font-weight="{weight}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def _svg(title: str, height: int, panels: dict[str, Iterator[str]]) -> str:
    width = max(PANEL * len(panels), PANEL + 40)  # the title needs that much
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
        _text(12, 20, title),
    ]
    for index, (group, panel) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({PANEL * index})">')
        parts += [_text(PANEL / 2 + 16, 44, GROUPS[group], "middle", weight="bold"), *panel, "</g>"]
    return "\n".join([*parts, "</svg>\n"])
