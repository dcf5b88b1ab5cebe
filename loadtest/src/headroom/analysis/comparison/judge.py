"""Judges every route of a comparison, and says what it could not judge."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from headroom.analysis import unmeasured
from headroom.analysis.comparison import figures, memory, tail
from headroom.analysis.comparison.figures import LEAST_PAIRS, Outcome
from headroom.options.units import show_bytes, show_ms, show_share
from headroom.result import Change, Check, Note, Route
from headroom.wire.histogram import Histogram
from headroom.wire.tally import NOT_SENT

WORKERS = "(the workers)"
_LEAST_PAIRS_TO_GO_ON = 2  # a rarer route would not get enough in the longest run
_LEAST_FAILURES = 3
_CHANCE_FAILURES = 4  # standard deviations above the base's count that chance may explain


@dataclass
class Turn:
    routes: dict[str, Route]
    latencies: dict[str, Histogram]
    memory: float | None = None


@dataclass
class _Compared:
    name: str
    title: str
    words: str
    show: Callable[[float], str]
    outcome: Outcome


@dataclass
class Judgement:
    changes: list[Change] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    is_settled: bool = True
    """More turns would hardly change it."""
    _failed: list[tuple[float, float, Check]] = field(default_factory=list)
    _undecided: list[str] = field(default_factory=list)
    _too_rare: list[str] = field(default_factory=list)

    @property
    def checks(self) -> list[Check]:
        failed = [check for *_, check in sorted(self._failed, key=lambda entry: entry[:2])]
        gaps = (
            unmeasured.check("too_rare", self._too_rare),
            unmeasured.check("undecided", self._undecided),
        )
        return [*failed, *gaps[0], *gaps[1]]

    def add_route(
        self, name: str, base: Sequence[Turn], new: Sequence[Turn], max_errors: float
    ) -> None:
        before, after = _failures(base, name), _failures(new, name)
        change = Change(name, {"failed": (_share(*before), _share(*after))})
        for check in _errors(name, before, after, max_errors):
            change.worse.append("failed")
            self._failed.append((-1, 0, check))
        answered = [
            {
                n
                for n, turn in enumerate(side)
                if name in turn.routes and turn.routes[name].successes
            }
            for side in (base, new)
        ]
        count = len(answered[0] & answered[1])
        self.add(change, list(_of_route(name, base, new)), is_judged=count >= LEAST_PAIRS)
        if count >= LEAST_PAIRS or change.worse:
            return
        if not answered[0] and (len(answered[1]) >= LEAST_PAIRS or (answered[1] and before[0])):
            message = f"{name} is new, or fails on the base, so it was not judged"
            self.warnings.append(Note("not_compared", message))
        else:
            self._too_rare.append(name)
            self.is_settled &= count < _LEAST_PAIRS_TO_GO_ON

    def add(self, change: Change, compared: Sequence[_Compared], is_judged: bool = True) -> None:
        self.changes.append(change)
        change.figures |= {each.name: (each.outcome.was, each.outcome.now) for each in compared}
        if not is_judged:
            return
        worse = [each for each in compared if each.outcome.state == "worse"]
        change.worse += [each.name for each in worse]
        if not worse:
            self.is_settled &= all(each.outcome.is_clear for each in compared)
            undecided = (each for each in compared if each.outcome.state == "undecided")
            self._undecided += [f"{each.title} of {change.route}" for each in undecided]
            return
        first = worse[0]  # what follows from it is only marked in the table
        outcome, show = first.outcome, first.show
        self.is_settled &= outcome.is_clear
        words = f"{first.words.format(show(outcome.now or 0))}, was {show(outcome.was or 0)}"
        check = Check(
            "regression", f"{change.route}: {first.name}", "fail", f"{change.route}: {words}"
        )
        rank = math.inf if change.route == WORKERS else compared.index(first)
        self._failed.append((rank, -outcome.growth, check))


def judge(
    base: Sequence[Turn], new: Sequence[Turn], max_errors: float, tried: Iterable[str] = ()
) -> Judgement:
    """`tried` are routes that the locustfile is known to have."""
    found = Judgement()
    names = {name for turn in (*base, *new) for name in turn.routes}.union(tried) - {NOT_SENT}
    for name in sorted(names) if base else ():
        found.add_route(name, base, new, max_errors)
    sizes = [(a.memory, b.memory) for a, b in zip(base, new, strict=True) if a.memory and b.memory]
    if sizes:
        requests = sum(each.total for turn in new for each in turn.latencies.values()) / len(new)
        leak, size = memory.leak(sizes, requests or 1), memory.size(sizes)
        compared = [
            _Compared(
                "leak_bytes", "the memory", "{} more memory after each request", show_bytes, leak
            ),
            _Compared("memory_bytes", "the memory", "{} of memory", show_bytes, size),
        ]
        found.add(Change(WORKERS, {}), compared)
    return found


def _of_route(name: str, base: Sequence[Turn], new: Sequence[Turn]) -> Iterator[_Compared]:
    pairs = list(zip(base, new, strict=True))
    routes = [(old.routes.get(name), turn.routes.get(name)) for old, turn in pairs]
    for each in figures.FIGURES:
        yield _Compared(each.name, each.title, each.words, each.show, figures.compare(each, routes))
    none = Histogram()
    latencies = [
        (old.latencies.get(name, none), turn.latencies.get(name, none)) for old, turn in pairs
    ]
    for percent in (95, 99):
        outcome = tail.compare(percent, latencies)
        yield _Compared(
            f"p{percent}_ms", f"the p{percent}", f"a p{percent} of {{}}", show_ms, outcome
        )


def _failures(turns: Sequence[Turn], name: str) -> tuple[int, int]:
    routes = [turn.routes[name] for turn in turns if name in turn.routes]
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
