"""Counts what happened to each request. Workers send tallies; a Ledger adds them up."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field, structs

from headroom.result import (
    Error,
    Figures,
    Generator,
    Latency,
    Note,
    Route,
    Second,
    Stream,
    Unjudged,
)
from headroom.wire.histogram import Histogram, bucket

NOT_SENT = "(not sent)"
_DISTRIBUTION = (1, 10, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.8, 99.9, 99.95, 99.99)


class Counts(Struct):
    latency: Histogram = field(default_factory=Histogram)
    best_case: Histogram = field(default_factory=Histogram)
    failures: int = 0
    generator_failures: int = 0
    # Sums over a route's successes: of their sizes, and of the seconds in which they were due.
    size: int = 0
    seconds: int = 0

    def succeed(self, key: int, best_key: int, count: int) -> None:
        self.latency.add(key, count)
        self.best_case.add(best_key, count)

    def fail(self, count: int, by_generator: bool) -> None:
        self.failures += count
        self.generator_failures += count if by_generator else 0

    def merge(self, other: "Counts") -> None:
        self.latency.merge(other.latency)
        self.best_case.merge(other.best_case)
        self.failures += other.failures
        self.generator_failures += other.generator_failures
        self.size += other.size
        self.seconds += other.seconds

    def figures(self) -> dict[str, Any]:
        """The fields of `result.Figures`."""
        return {
            "requests": self.latency.total + self.failures,
            "failures": self.failures,
            "latency_ms": _latency(self.latency),
            "generator_failures": self.generator_failures,
            "best_case_ms": _latency(self.best_case),
        }

    def as_second(self, second: int) -> Second:
        latency = _latency(self.latency)
        p50, p99 = (latency.p50, latency.p99) if latency else (None, None)
        return Second(second, self.latency.total + self.failures, self.failures, p50, p99)


def _latency(histogram: Histogram) -> Latency | None:
    if not histogram.counts:
        return None
    p50, p95, p99, slowest = map(histogram.percentile, (50, 95, 99, 100))
    return Latency(p50, p95, p99, slowest, histogram.mean())


class Streams(Struct):
    """One route's event streams on one worker, in the run so far."""

    longest_gap: float = 0.0
    most_open: int = 0


class Journeys(Struct):
    """What one worker has seen of the locustfile's tasks, in all its runs."""

    not_finished: set[str] = set()
    too_long: set[str] = set()
    longest: float = 0.0  # seconds, among those of several requests


class Tally(Struct):
    """What one worker saw since its last report. Requests count under the time they were due."""

    routes: dict[str, Counts] = {}
    seconds: dict[int, Counts] = {}
    errors: list[Error] = []
    notes: list[Note] = []
    warmup: dict[str, Counts] = {}
    unpaced: dict[str, Counts] = {}
    unjudged_errors: list[Error] = []
    accepted: set[str] = set()  # the routes that answered 202
    redirected: dict[str, dict[str, int]] = {}  # how often each route led to each page
    # These describe the worker's run so far, not the last interval.
    generator: Generator = field(default_factory=Generator)
    answered_until: float = 0.0
    exit_code: int = 0
    streams: dict[str, Streams] = {}
    journeys: Journeys = field(default_factory=Journeys)
    own: dict[str, Counts] = {}  # the locustfile's own events
    # One path that each route asked for, by which the server's name for it is found.
    paths: dict[str, str] = {}

    def add_successes(
        self, route: str, second: int | None, key: int, best_key: int, count: int
    ) -> None:
        """With no second, they came before the timeline begins."""
        if second is not None:
            _counts(self.seconds, second).succeed(key, best_key, count)
        is_judged = second is not None and second >= 0
        counts = _counts(self.routes if is_judged else self.warmup, route)
        counts.succeed(key, best_key, count)
        counts.seconds += (second or 0) * count

    def fail(self, route: str, second: int | None, by_generator: bool, count: int = 1) -> None:
        if second is not None:
            _counts(self.seconds, second).fail(count, by_generator)
        is_judged = second is not None and second >= 0
        _counts(self.routes if is_judged else self.warmup, route).fail(count, by_generator)


def count_one(table: dict[str, Counts], name: str, ms: float, has_failed: bool) -> None:
    """For what has no slot on the timetable."""
    if has_failed:
        _counts(table, name).fail(1, False)
    else:
        _counts(table, name).succeed(bucket(ms), bucket(ms), 1)


def _counts(table: dict[Any, Counts], key: str | int) -> Counts:
    return table.get(key) or table.setdefault(key, Counts())


def _merge(into: defaultdict[str, Counts], more: Mapping[str, Counts]) -> None:
    for name, counts in more.items():
        into[name].merge(counts)


def _as_routes(table: Mapping[str, Counts], **more: Any) -> list[Route]:
    routes = (Route(name=name, **counts.figures(), **more) for name, counts in table.items())
    return sorted((r for r in routes if r.requests), key=lambda r: (-r.requests, r.name))


class _Errors(dict[tuple[object, ...], Error]):
    def add(self, errors: list[Error]) -> None:
        for error in errors:
            alike = error.route, error.message, error.kind, error.status
            self.setdefault(alike, structs.replace(error, count=0)).count += error.count

    def commonest_first(self) -> list[Error]:
        return sorted(self.values(), key=lambda error: -error.count)


class Ledger:
    """The sum of all tallies of one run."""

    def __init__(self, timeout: float, keep_seconds: bool = False) -> None:
        # A slot may wait one timeout to be sent, one for its reply, and one in a with-block.
        self._open_for = math.inf if keep_seconds else math.ceil(3 * timeout) + 15
        self.by_route: defaultdict[str, Counts] = defaultdict(Counts)
        self._open_seconds: defaultdict[int, Counts] = defaultdict(Counts)
        self._closed_seconds: dict[int, Second] = {}
        self._errors, self._unjudged_errors = _Errors(), _Errors()
        self._own: defaultdict[str, Counts] = defaultdict(Counts)
        self._warmup: defaultdict[str, Counts] = defaultdict(Counts)
        self._unpaced: defaultdict[str, Counts] = defaultdict(Counts)
        self.accepted: set[str] = set()
        self.redirected: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._workers: dict[str, Tally] = {}
        self.total = Counts()
        self.notes: list[Note] = []
        self.paths: dict[str, str] = {}

    def add(self, worker: str, tally: Tally) -> None:
        self._workers[worker] = tally
        self.paths |= tally.paths
        self.notes += [note for note in tally.notes if note not in self.notes]
        for counts in tally.routes.values():
            self.total.merge(counts)
        _merge(self.by_route, tally.routes)
        _merge(self._own, tally.own)
        _merge(self._warmup, tally.warmup)
        _merge(self._unpaced, tally.unpaced)
        self._errors.add(tally.errors)
        self._unjudged_errors.add(tally.unjudged_errors)
        self.accepted |= tally.accepted
        for route, pages in tally.redirected.items():
            self.redirected[route].update(pages)
        for second, counts in tally.seconds.items():
            if second not in self._closed_seconds:
                self._open_seconds[second].merge(counts)
        # Histograms of old seconds shrink to a few numbers, so that long runs stay small.
        horizon = max(self._open_seconds, default=0) - self._open_for
        for second in [second for second in self._open_seconds if second < horizon]:
            self._closed_seconds[second] = self._open_seconds.pop(second).as_second(second)

    @property
    def answered_until(self) -> float:
        """Every request that was due before this time has been answered, or has failed."""
        return min((tally.answered_until for tally in self._workers.values()), default=-math.inf)

    @property
    def exit_code(self) -> int:
        """The one that the locustfile has chosen so far."""
        return next(filter(None, (tally.exit_code for tally in self._workers.values())), 0)

    def between(self, start: int, end: int) -> Figures:
        """The requests that were due in these seconds. It needs `keep_seconds`."""
        total = Counts()
        for second in self._open_seconds.keys() & range(start, end):
            total.merge(self._open_seconds[second])
        return Figures(**total.figures())

    def merge_routes(self, names: Mapping[str, str]) -> None:
        """Count each of these routes under its new name."""
        for name in self.by_route.keys() & names.keys():
            counts = self.by_route.pop(name)
            self.by_route[names[name]].merge(counts)

    def routes(self) -> list[Route]:
        routes = _as_routes(self.by_route)
        for route in routes:
            if route.successes:
                route.reply_bytes = round(self.by_route[route.name].size / route.successes, 1)
            each = [
                t.streams[route.name] for t in self._workers.values() if route.name in t.streams
            ]
            if each:
                gap_ms = round(max(one.longest_gap for one in each) * 1000, 1)
                first_event_ms = route.latency_ms.p99 if route.latency_ms else None
                route.stream = Stream(first_event_ms, gap_ms, sum(one.most_open for one in each))
                route.reply_bytes = None  # a stream is counted before it has a size
        return routes + _as_routes(self._own, own=True)

    def errors(self) -> list[Error]:
        return self._errors.commonest_first()

    def unjudged(self) -> Unjudged:
        errors = self._unjudged_errors.commonest_first()
        return Unjudged(_as_routes(self._warmup), _as_routes(self._unpaced), errors)

    def journeys(self) -> Journeys:
        """A task has been seen once any worker has seen it."""
        each = [tally.journeys for tally in self._workers.values()] or [Journeys()]
        return Journeys(
            set.intersection(*(one.not_finished for one in each)),
            set.union(*(one.too_long for one in each)),
            max(one.longest for one in each),
        )

    def timeline(self) -> list[Second]:
        recent = {second: counts.as_second(second) for second, counts in self._open_seconds.items()}
        return [point for _, point in sorted((self._closed_seconds | recent).items())]

    def achieved_rate(self, duration: float) -> float:
        """Successes a second. If a queue grew, they took longer to come than to ask for."""
        medians = [(s.second, s.p50_ms) for s in self.timeline() if s.second >= 0 and s.p50_ms]
        if len(medians) > 1:
            (start, first_ms), (end, last_ms) = medians[0], medians[-1]
            duration *= 1 + max(last_ms - first_ms, 0) / 1000 / (end - start)
        return round(self.total.latency.total / duration, 2) if duration else 0.0

    def distribution(self) -> list[tuple[float, float]]:
        """Percentiles, as far into the tail as there are samples."""
        histogram = self.total.latency
        reached = (p for p in _DISTRIBUTION if histogram.total * (100 - p) / 100 >= 0.999)
        return [(percent, histogram.percentile(percent)) for percent in reached]

    def generator(self) -> Generator:
        each = [tally.generator for tally in self._workers.values()]
        return Generator(
            processes=len(each),
            users=sum(one.users for one in each),
            cpu_share=round(max((one.cpu_share for one in each), default=0.0), 3),
            stalled_share=round(max((one.stalled_share for one in each), default=0.0), 3),
            late_requests=sum(one.late_requests for one in each),
            ran_out_of=next((one.ran_out_of for one in each if one.ran_out_of), None),
        )
