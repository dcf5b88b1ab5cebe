"""Compares a figure that every turn has, such as the CPU of a request."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from headroom.options.units import show_bytes, show_ms, show_number
from headroom.result import Route

LEAST_PAIRS = 6
_SURE = 2.58  # standard deviations, for 99%
# Growths, of which 1 counts as worse.
_BEYOND_NOISE = 0.3  # a regression's lower bound must be above this
_CLEARLY_WORSE = 0.75  # with a lower bound above this, more turns are not needed
_RULED_OUT = 1.7  # to pass, the upper bound must be below this
_CLEARLY_FINE = 0.6  # with a median below this too, more turns are not needed


@dataclass(frozen=True)
class Outcome:
    was: float | None
    now: float | None
    state: Literal["worse", "fine", "undecided"] = "fine"
    is_clear: bool = True
    """More turns would hardly change it."""
    growth: float = 0.0


@dataclass(frozen=True)
class Figure:
    """It is worse if it grew by both `share` and `amount`."""

    name: str
    title: str
    words: str
    share: float
    amount: float
    of: Callable[[Route], float | None]
    show: Callable[[float], str] = show_ms
    is_for_each_query: bool = False
    """Each query adds its own noise, so `amount` counts once for each."""


MEDIAN = Figure(
    "p50_ms",
    "the median",
    "a median latency of {}",
    0.2,
    3,
    lambda r: r.latency_ms.p50 if r.latency_ms else None,
)
# In the order in which one explains the next: more queries also take more CPU, and more time.
FIGURES = (
    Figure(
        "queries",
        "the queries",
        "{} queries a request",
        0.02,
        0.5,
        lambda r: r.queries,
        lambda n: show_number(round(n, 1)),
    ),
    Figure(
        "reply_bytes",
        "the reply's size",
        "a reply of {}",
        0.25,
        256,
        lambda r: r.reply_bytes,
        show_bytes,
    ),
    Figure(
        "blocked_ms",
        "the blocking",
        "blocks the event loop for {} a request",
        0.25,
        0.75,
        lambda r: r.server_ms.get("blocked"),
    ),
    Figure(
        "query_ms",
        "the query time",
        "{} in queries a request",
        0.2,
        0.3,
        lambda r: r.server_ms.get("query"),
        is_for_each_query=True,
    ),
    Figure("cpu_ms", "the CPU", "{} of CPU a request", 0.13, 0.02, lambda r: r.cpu_ms),
    MEDIAN,
)


def compare(figure: Figure, routes: Sequence[tuple[Route | None, Route | None]]) -> Outcome:
    """`routes` has one route's base and new version in each pair of turns."""
    values = [[figure.of(r) if r and r.successes else None for r in pair] for pair in routes]
    pairs = [(old, new) for old, new in values if old is not None and new is not None]
    sides = ([v for v in side if v is not None] for side in zip(*(pairs or values), strict=True))
    was, now = (round(median(side), 3) if side else None for side in sides)
    if was is None or now is None:
        return Outcome(was, now)
    if len(pairs) < LEAST_PAIRS:
        return Outcome(was, now, "undecided", is_clear=False)
    queries = (
        median(old.queries or 0 for old, _ in routes if old) if figure.is_for_each_query else 1
    )
    amount = figure.amount * max(queries, 1)
    # The median, between bounds that hold whatever the noise's shape.
    growths = sorted((new - old) / max(old * figure.share, amount) for old, new in pairs)
    outside = max(math.floor((len(pairs) - _SURE * math.sqrt(len(pairs))) / 2), 0)
    low, middle, high = growths[outside], median(growths), growths[-1 - outside]
    if middle >= 1 and low > _BEYOND_NOISE:
        return Outcome(was, now, "worse", low > _CLEARLY_WORSE, middle)
    if middle < 1 and high < _RULED_OUT:
        return Outcome(was, now, "fine", high < 1 or middle < _CLEARLY_FINE)
    return Outcome(was, now, "undecided", is_clear=False)
