"""Reads from one run's timeline whether the server was given more than it could take."""

import itertools
import math
from statistics import mean

from headroom.analysis import unmeasured, verdict
from headroom.result import Check, Limits, Result, Second, Step
from headroom.wire.tally import Counts

# Stricter than a check's, since a step is too short for a slow queue to reach the limits.
_QUEUE_GROWTH = 0.01
_REFUSING = 0.02


def queue_growth(run: Result) -> list[Check]:
    return list(verdict.queue_growth(run, _QUEUE_GROWTH))


def as_step(run: Result) -> Step:
    step = Step(
        **{name: getattr(run, name) for name in Step.__struct_fields__ if hasattr(run, name)}
    )
    if all(check.verdict == "pass" or unmeasured.is_gap(check) for check in run.checks):
        step.verdict, step.reasons = "pass", []  # the search's own verdict has the gaps
    if run.verdict != "fail" or not run.successes:
        return step
    seconds = [second for second in run.timeline if second.second + 1 <= run.duration_s]
    if queue_growth(run):
        step.overload, step.served_rate = "queued", _pace_of_queue(seconds)
    elif refusing := list(itertools.takewhile(_is_refusing, reversed(seconds))):
        # The refusals began somewhere inside the earliest of these seconds.
        served = [second.requests - second.failures for second in refusing[:-1]]
        step.overload, step.served_rate = "refused", round(mean(served), 2) if any(served) else None
    return step


def _is_refusing(second: Second) -> bool:
    return second.failures > second.requests * _REFUSING


def _pace_of_queue(seconds: list[Second]) -> float | None:
    answered = [s for s in seconds if s.second >= 0 and s.p50_ms and not _is_refusing(s)]
    if len(answered) < 2:
        return None
    first, last = answered[0], answered[-1]
    took = last.second - first.second + ((last.p50_ms or 0) - (first.p50_ms or 0)) / 1000
    return round(sum(second.requests for second in answered[1:]) / took, 2) if took > 0 else None


def is_hopeless(
    so_far: Counts, rate: float, measured: float, planned: float, limits: Limits
) -> bool:
    """So many requests are late or have failed that the rest of the run cannot make up for them."""
    slowest = limits.p99_ms or math.inf
    due = rate * max(measured - slowest / 1000 - 0.5, 0)  # reports take a moment to come
    if not due:
        return False
    bad = due - 3 * math.sqrt(due) - so_far.latency.within(slowest)
    return bad > rate * planned * (0.05 + (limits.max_errors or 0))
