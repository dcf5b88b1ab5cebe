"""Weighs the steps of a search against each other."""

from collections.abc import Sequence

from headroom.options.units import show_rate
from headroom.result import Step

# Near the capacity, one rate may well pass and fail by turns. Further apart than this, it may not.
_AGREEMENT = 1.1
# A short step may pass further above the capacity, but not this far.
_AGREEMENT_OF_A_SHORT_STEP = 1.35
_SAME_PLATEAU = 1.04
_MOST_OF_THE_MIX = 0.7  # with more of it overloaded, what was served is a close enough guess
_FURTHEST_FALL = 0.7  # of the rate; from further away, two noisy steps could point anywhere


def tries(steps: Sequence[Step], rate: float | None, verdict: str | None = None) -> int:
    return sum(step.offered_rate == rate and verdict in (None, step.verdict) for step in steps)


def _overturned(steps: Sequence[Step]) -> list[int]:
    """The positions of failures whose rate never failed again, and passed later."""
    return [
        position
        for position, step in enumerate(steps)
        if step.verdict == "fail"
        and tries(steps[1:], step.offered_rate, "fail") == (position > 0)
        and tries(steps[position:], step.offered_rate, "pass")
    ]


def excused(steps: Sequence[Step]) -> list[int]:
    """The first step may meet a cold start, and one more may meet a pause. Others count."""
    overturned = _overturned(steps)
    return overturned[:2] if 0 in overturned else overturned[:1]


def failures(steps: Sequence[Step]) -> list[Step]:
    forgiven = excused(steps)
    return [
        s for position, s in enumerate(steps) if s.verdict == "fail" and position not in forgiven
    ]


def limiter_steps(steps: Sequence[Step]) -> list[Step]:
    """Those in which the server refused some requests while it answered the rest with no delay."""
    passed = [s.latency_ms.p50 for s in steps if s.verdict == "pass" and s.latency_ms]
    return [
        step
        for step in failures(steps)
        if step.overload == "refused"
        and step.latency_ms
        and (not passed or step.latency_ms.p50 <= 2 * min(passed) + 5)
    ]


def plateaus(steps: Sequence[Step]) -> dict[float, float]:
    """What got through, by the rate that was offered."""
    return {s.offered_rate: s.served_rate for s in limiter_steps(steps) if s.served_rate}


def ceiling(steps: Sequence[Step]) -> float | None:
    """The rate of a limiter. Its allowance for bursts lets a short step pass well above that."""
    served = plateaus(steps)
    if not served or max(served) < min(served) * _AGREEMENT:
        return None
    least, most = min(served.values()), max(served.values())
    return least if most <= least * _SAME_PLATEAU else None


def served_in_full(steps: Sequence[Step], rate: float) -> float | None:
    """The most that the server would keep up with, to judge by its overload at that rate.

    If only some routes are overloaded, the others are served at any rate. What is left unserved
    then shrinks more slowly than the rate does, and a step at a higher rate shows by how much.
    """
    overloaded = sorted((s.offered_rate, s.served_rate) for s in failures(steps) if s.served_rate)
    served = max((served for offered, served in overloaded if offered == rate), default=None)
    if not served:
        return None
    highest, served_at_highest = overloaded[-1]
    if highest < rate * _AGREEMENT:
        return served
    overloaded_share = 1 - (served_at_highest - served) / (highest - rate)
    if overloaded_share > _MOST_OF_THE_MIX or served >= rate:
        return served
    unserved = rate - served
    is_near = unserved < overloaded_share * rate * _FURTHEST_FALL
    return rate - unserved / overloaded_share if is_near else None


def disagreement(steps: Sequence[Step]) -> str | None:
    failed = failures(steps)
    if ceiling(steps) or not failed:
        return None
    bound = min(failed, key=lambda step: step.offered_rate)
    rate, passed = bound.offered_rate, [step for step in steps if step.verdict == "pass"]
    longest = max((step.duration_s for step in passed), default=0)
    best = max((step.offered_rate for step in passed if step.duration_s == longest), default=0)
    # A burst's allowance, or a pile of work, may take longer to run out than a short step lasts.
    takes_time = bound.overload == "refused" or any(r.code == "backlog" for r in bound.reasons)
    briefly = max((step.offered_rate for step in passed), default=0)
    if briefly > rate * _AGREEMENT_OF_A_SHORT_STEP and not takes_time:
        best = briefly
    if best > rate * _AGREEMENT:
        return f"{show_rate(best)} passed, yet {show_rate(rate)} failed"
    if not bound.served_rate and tries(steps, rate, "pass"):
        for other in (steps[position].offered_rate for position in excused(steps) if position):
            if max(other, rate) > min(other, rate) * _AGREEMENT:
                return f"{show_rate(other)} and {show_rate(rate)} each both passed and failed"
    return None
