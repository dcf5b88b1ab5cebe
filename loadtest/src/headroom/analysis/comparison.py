"""Finds what got worse, from pairs of turns. A drift in the machine reaches both of a pair."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from headroom.options.units import show_ms, show_number, show_share
from headroom.result import Change, Check, Note, Route
from headroom.wire.tally import NOT_SENT

Turn = dict[str, Route]

LEAST_PAIRS = 6
_LEAST_PAIRS_TO_GO_ON = 3  # a rarer route would not get enough in the longest run
_SURE = 2.58  # standard deviations, for 99%
_LEAST_FAILURES = 3
_CHANCE_FAILURES = 4  # standard deviations above the base's count that chance may explain
# Growths, of which 1 counts as worse.
_BEYOND_NOISE = 0.3  # a regression's lower bound must be above this
_CLEARLY_WORSE = 0.75  # with a lower bound above this, more turns are not needed
_FINE_MEDIAN, _FINE_UPPER_BOUND = 0.6, 1.6  # nor are they below both of these


@dataclass(frozen=True)
class Measure:
    """It is worse if it grew by both `share` and `amount`."""

    name: str
    words: str
    share: float
    amount: float

    def of(self, route: Route) -> float | None:
        if self.name in ("p50_ms", "p95_ms"):
            return getattr(route.latency_ms, self.name[:3], None)
        if self.name == "blocked_ms":
            return route.server_ms.get("blocked")
        return route.queries if self.name == "queries" else route.cpu_ms

    def show(self, value: float) -> str:
        return show_number(round(value, 1)) if self.name == "queries" else show_ms(value)


_MEDIAN = Measure("p50_ms", "a median latency of {}", 0.2, 3)
# In the order in which one explains the next: more queries also take more CPU, and more time.
MEASURES = (
    Measure("queries", "{} queries a request", 0.02, 0.5),
    Measure("blocked_ms", "blocks the event loop for {} a request", 0.25, 0.75),
    Measure("cpu_ms", "{} of CPU a request", 0.13, 0.02),
    _MEDIAN,
    Measure("p95_ms", "", math.inf, math.inf),  # shown, but a turn is too short to judge it
)


@dataclass
class Judgement:
    changes: list[Change]
    checks: list[Check]
    warnings: list[Note]
    is_settled: bool
    """More turns would hardly change it."""


def judge(base: Sequence[Turn], new: Sequence[Turn], max_errors: float) -> Judgement:
    found = Judgement([], [], [], is_settled=True)
    ranked: list[tuple[int, float, Check]] = []
    for name in sorted({name for turn in (*base, *new) for name in turn} - {NOT_SENT}):
        before, after = _failures(base, name), _failures(new, name)
        change = Change(name, {"failed": (_share(*before), _share(*after))})
        found.changes.append(change)
        for check in _errors(name, before, after, max_errors):
            change.worse.append("failed")
            ranked.append((-1, 0, check))
        is_named, is_clear = False, True
        for rank, measure in enumerate(MEASURES):
            olds, news = _values(base, name, measure), _values(new, name, measure)
            pairs = [(olds[turn], news[turn]) for turn in olds.keys() & news.keys()]
            sides = list(zip(*pairs, strict=True)) or [(*olds.values(),), (*news.values(),)]
            was, now = (round(median(side), 3) if side else None for side in sides)
            change.figures[measure.name] = was, now
            if was is None or now is None or not measure.words:
                continue
            low, middle, high = _growth(pairs, measure)
            is_worse = middle >= 1 and low > _BEYOND_NOISE
            if is_worse:
                change.worse.append(measure.name)
            if is_named:  # what follows from the first regression is only marked in the table
                continue
            is_fine = high < 1 or (middle < _FINE_MEDIAN and high < _FINE_UPPER_BOUND)
            is_clear &= is_fine or low > _CLEARLY_WORSE
            if is_worse:
                is_named = True
                words = f"{measure.words.format(measure.show(now))}, was {measure.show(was)}"
                check = Check("regression", f"{name}: {measure.name}", "fail", f"{name}: {words}")
                ranked.append((rank, -middle, check))
        answered = [_values(side, name, _MEDIAN).keys() for side in (base, new)]
        count = len(answered[0] & answered[1])
        found.is_settled &= is_clear or count < _LEAST_PAIRS_TO_GO_ON
        if count < LEAST_PAIRS and not change.worse:
            is_new = not answered[0] and len(answered[1]) >= LEAST_PAIRS
            why = "is new, or fails on the base" if is_new else "had too few successes"
            found.warnings.append(Note("not_compared", f"{name} {why}, so it was not judged"))
    found.checks = [check for *_, check in sorted(ranked, key=lambda entry: entry[:2])]
    return found


def _values(turns: Sequence[Turn], name: str, measure: Measure) -> dict[int, float]:
    routes = {number: turn[name] for number, turn in enumerate(turns) if name in turn}
    values = {number: measure.of(route) for number, route in routes.items() if route.successes}
    return {number: value for number, value in values.items() if value is not None}


def _growth(pairs: list[tuple[float, float]], measure: Measure) -> tuple[float, float, float]:
    """The median, between bounds that hold whatever the noise's shape. At 1 it counts as worse."""
    if len(pairs) < LEAST_PAIRS:
        return -math.inf, 0, math.inf
    growths = sorted((new - old) / max(old * measure.share, measure.amount) for old, new in pairs)
    outside = max(math.floor((len(pairs) - _SURE * math.sqrt(len(pairs))) / 2), 0)
    return growths[outside], median(growths), growths[-1 - outside]


def _failures(turns: Sequence[Turn], name: str) -> tuple[int, int]:
    routes = [turn[name] for turn in turns if name in turn]
    return sum(r.failures - r.generator_failures for r in routes), sum(r.requests for r in routes)


def _share(failures: int, requests: int) -> float | None:
    return round(failures / requests, 4) if requests else None


def _errors(
    name: str, before: tuple[int, int], after: tuple[int, int], allowed: float
) -> Iterator[Check]:
    was, now = _share(*before) or 0, _share(*after) or 0
    expected = was * after[1]
    too_many = expected + _LEAST_FAILURES + _CHANCE_FAILURES * math.sqrt(expected)
    if now > allowed and after[0] >= too_many:
        message = f"{name}: {show_share(now)} of the requests fail, was {show_share(was)}"
        yield Check("regression", f"{name}: errors", "fail", message)
