"""Chooses the next rate to try: grow until a step fails, narrow the gap, try both ends again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from headroom.analysis.capacity import evidence
from headroom.analysis.capacity.evidence import tries
from headroom.result import Step

MAX_STEPS = 24
_GROWTH = 3
# A server's failure this near above the capacity explains it, whatever lies between.
_NEAR = 1.15
# A short step a little over the truth may pass, so the answer stays this much below the best pass.
# Any more, with the bracket's own 5%, could put it over 10% below the truth.
_LEAST_MARGIN, _MARGIN, _MOST_MARGIN = 1.035, 1.045, 1.056
_MOST_LIMITER_STEPS = 4


@dataclass(frozen=True)
class Bracket:
    """The capacity is at least `low`, and below `high` if any rate did not pass."""

    low: float
    high: float | None
    passes: int
    # The highest rate below `high` that passed, and whether `low` has its margin.
    top: float
    has_margin: bool


def bracket(steps: Sequence[Step]) -> Bracket:
    limiter = evidence.ceiling(steps) or math.inf
    passed = [s.offered_rate for s in steps if s.verdict == "pass" and s.offered_rate <= limiter]
    # A pass settles a doubt about the generator.
    doubts = (s for s in steps if s.verdict == "inconclusive" and s.offered_rate not in passed)
    high = min(limiter, *(s.offered_rate for s in (*evidence.failures(steps), *doubts)), math.inf)
    below = [rate for rate in passed if rate < high]
    top = max(below, default=0.0)
    safe = [rate for rate in below if top / _MOST_MARGIN <= rate <= max(passed) / _LEAST_MARGIN]
    low = max(safe) if safe and _is_the_servers(steps, top, high) else top
    return Bracket(low, None if high == math.inf else high, passed.count(low), top, low in safe)


def _is_the_servers(steps: Sequence[Step], top: float, high: float) -> bool:
    if high in (math.inf, evidence.ceiling(steps)):
        return high < math.inf
    return any(step.offered_rate <= max(high, top * _NEAR) for step in evidence.failures(steps))


def next_rate(
    steps: Sequence[Step],
    first: float,
    lowest: float,
    highest: float,
    precision: float = 0.05,
    good_guess: bool = False,
    time_for: int = MAX_STEPS,
) -> float | None:
    """None ends the search. From a `good_guess` it moves by small strides first.

    `time_for` is the number of steps that there is still time for.
    """
    if not steps:
        return min(first, highest)
    left = min(time_for, MAX_STEPS - len(steps))
    if left < 1:
        return None
    found = bracket(steps)
    closing = _closing(steps, found, lowest)
    if left <= len(closing):
        return closing[-left]
    growth = min((1 + precision) ** 2 ** min(len(steps), 8), _GROWTH) if good_guess else _GROWTH
    if rate := _second_look(steps, found, highest):
        return rate
    if found.high is None:
        rate = min(_round(found.top * growth), highest) if found.top < highest else None
    elif not found.top:
        lower = _guess(steps, found.high, precision) or _round(found.high / growth)
        rate = max(lower if steps[-1].successes else 0, lowest) if found.high > lowest else None
    else:
        rate = _between(steps, found.top, found.high, precision)
    return rate or next(iter(closing), None)


def _closing(steps: Sequence[Step], found: Bracket, lowest: float) -> list[float]:
    """The steps that would end the search now. The last is at the answer."""
    if not found.top:
        return []
    answer = found.low
    if not found.has_margin and _is_the_servers(steps, found.top, found.high or math.inf):
        answer = max(_round(found.top / _MARGIN), lowest)
    again = [found.high] if found.high and _failed_its_only_try(steps, found.high) else []
    is_last = not again and steps[-1].offered_rate == answer
    return again + [answer] * max(2 - tries(steps, answer, "pass"), 0 if is_last else 1)


def _failed_its_only_try(steps: Sequence[Step], rate: float) -> bool:
    """A pass before that failure does not count as another try."""
    verdicts = [step.verdict for step in steps if step.offered_rate == rate]
    return verdicts[-1:] == ["fail"] and verdicts.count("fail") == 1


def _second_look(steps: Sequence[Step], found: Bracket, highest: float) -> float | None:
    """For a failure that should not be taken at its word."""
    last, high = steps[-1], found.high
    if high and _failed_its_only_try(steps, high):
        if high == steps[0].offered_rate and (found.top or steps[0].successes):
            return high  # the service may have been cold
        # With no sign of overload it may be a pause, unless such failures have proved real.
        unexplained = [step for step in evidence.failures(steps) if not step.served_rate]
        if unexplained == [last] and last.offered_rate == high and last.successes:
            return high
    refused = evidence.limiter_steps(steps)
    is_open = len(refused) < _MOST_LIMITER_STEPS and len(evidence.plateaus(steps)) < 2
    if is_open and refused and refused[-1] is last:
        # A limiter lets the same number through at any rate.
        tried = max(step.offered_rate for step in steps)
        return min(_round(tried * 1.5), highest) if tried < highest else None
    return None


def _guess(steps: Sequence[Step], high: float, precision: float) -> float | None:
    """A little below what the server got done when it was overloaded, or below a recent pass."""
    stride = 1 + min(precision, 0.05) * 0.8
    if high == evidence.ceiling(steps):
        return _round(high / stride)
    failed = evidence.failures(steps)
    best = max((step.offered_rate for step in steps if step.verdict == "pass"), default=0)
    if setbacks := len({step.offered_rate for step in failed if step.offered_rate <= best}):
        return _round(high / stride ** (2 ** (setbacks - 1)))
    served = evidence.served_in_full(steps, high)
    return _round(min(served, high) / stride) if served else None


def _between(steps: Sequence[Step], top: float, high: float, precision: float) -> float | None:
    if high <= top * (1 + precision):
        return None
    rate = _round(math.sqrt(top * high))
    guess = _guess(steps, high, precision)
    if guess and guess > top * (1 + precision / 2):
        rate = guess
    elif guess and top < guess * _NEAR:
        # The guess held, so the limit is probably just above. Each stride doubles the distance.
        rate = min(rate, _round(top * max(top / guess, 1 + precision * 0.8)))
    return rate if top < rate < high else None


def _round(rate: float) -> float:
    return float(f"{rate:.3g}")


def limited_by(steps: Sequence[Step], highest: float) -> str | None:
    """None if the search ended before it met any limit."""
    found = bracket(steps)
    if found.high is None:
        return "max_rate" if found.low >= highest else None
    return "server" if _is_the_servers(steps, found.top, found.high) else "generator"
