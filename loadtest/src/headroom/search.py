"""Chooses the next rate to try: grow until a step fails, narrow the gap, confirm the answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from headroom.result import Step

MAX_STEPS = 12
_GROWTH = 3
# A server's failure this near above the capacity explains it, whatever lies between.
_NEAR = 1.15


@dataclass(frozen=True)
class Bracket:
    """The capacity is at least `low`, and below `high` if any rate did not pass."""

    low: float
    high: float | None
    passes: int


def bracket(steps: Sequence[Step]) -> Bracket:
    passed = [step.offered_rate for step in steps if step.verdict == "pass"]
    # One failure condemns a rate, but a pass settles a doubt.
    high = min(
        (s.offered_rate for s in steps if s.verdict == "fail" or s.offered_rate not in passed),
        default=None,
    )
    low = max((rate for rate in passed if high is None or rate < high), default=0.0)
    return Bracket(low, high, passed.count(low))


def next_rate(
    steps: Sequence[Step],
    first: float,
    lowest: float,
    highest: float,
    precision: float = 0.05,
    good_guess: bool = False,
) -> float | None:
    """None ends the search. From a `good_guess` it moves by small strides first."""
    if not steps:
        return min(first, highest)
    if len(steps) >= MAX_STEPS:
        return None
    found = bracket(steps)
    growth = min((1 + precision) ** 2 ** len(steps), _GROWTH) if good_guess else _GROWTH
    confirmation = found.low if found.passes == 1 else None
    if confirmation and len(steps) == MAX_STEPS - 1:
        return confirmation
    if found.high is None:
        return min(_round(found.low * growth), highest) if found.low < highest else confirmation
    if not found.low:
        lower = _round(found.high / growth) if steps[-1].successes else lowest
        return max(lower, lowest) if found.high > lowest else None
    middle = _round(math.sqrt(found.low * found.high))
    if found.high > found.low * (1 + precision) and found.low < middle < found.high:
        return middle
    return confirmation


def _round(rate: float) -> float:
    return float(f"{rate:.3g}")


def limited_by(steps: Sequence[Step], highest: float) -> str | None:
    """None if the search ended before it met any limit."""
    found = bracket(steps)
    if found.high is None:
        return "max_rate" if found.low >= highest else None
    reach = max(found.high, found.low * _NEAR)
    failed = any(step.verdict == "fail" and step.offered_rate <= reach for step in steps)
    return "server" if failed else "generator"
