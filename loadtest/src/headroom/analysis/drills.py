"""Judges drills. The service fails only for what neither its node nor the generator caused."""

from collections.abc import Iterator, Sequence

from headroom.analysis import verdict
from headroom.options.units import show_count, show_rate, show_share
from headroom.result import Check, Error, Figures, Limits, Note, Phase, Point, Verdict
from headroom.wire.tally import Ledger

# Doubts that say nothing of the generator.
NOT_THE_GENERATORS = ("node_cpu", "unwell", "no_requests", "no_scale_up")
_FULL_NODE = 0.9
_UNEVEN = 0.3
_FLOORS = {
    "node": ("node_cpu", "a node ran out of CPU"),
    "generator": ("generator", "the generator fell behind"),
    "max_rate": ("max_rate", "the search reached --max-rate"),
    None: ("out_of_steps", "the search ran out of steps or time"),
}


def is_full(node_cpu: float | None) -> bool:
    return (node_cpu or 0) >= _FULL_NODE


def replicas(count: int) -> str:
    return show_count(count, "replica")


def excuse(checks: list[Check], node_cpu: float | None, errors: Sequence[Error]) -> list[Check]:
    """Turns into doubts the failures that a node with no CPU left may have caused."""
    overload_only = all(error.is_overload for error in errors)
    if not is_full(node_cpu):
        return checks
    why = f", but a node was out of CPU ({show_share(node_cpu or 0)} busy)"
    return [
        Check("node_cpu", check.name, "inconclusive", check.message + why)
        if check.verdict == "fail"
        and (overload_only or check.code not in ("errors", "lost", "no_success"))
        else check
        for check in checks
    ]


def phase(phase: Phase, limits: Limits, max_lost: int | None = None) -> list[Check]:
    """`max_lost` takes the place of the limit on errors."""
    if not phase.requests:
        return [Check("no_requests", phase.name, "inconclusive", f"{phase.name}: no request")]
    checks = list(verdict.against(phase, limits, f"{phase.name}: "))
    if max_lost is not None:
        at_best = phase.failures - phase.generator_failures
        lost = Check(
            "lost",
            f"{phase.name}: errors",
            verdict.answer(phase.failures <= max_lost, at_best <= max_lost),
            f"{phase.name}: {phase.failures:,} of {phase.requests:,} requests failed; "
            f"the limit is {max_lost:,}",
        )
        checks = [lost, *(check for check in checks if check.code != "errors")]
    return checks


def holds(figures: Figures, limits: Limits, at_best: bool = False) -> bool:
    allowed = ("pass", "inconclusive") if at_best else ("pass",)
    return bool(figures.requests) and all(
        check.verdict in allowed for check in verdict.against(figures, limits, "")
    )


def holding_since(ledger: Ledger, limits: Limits, start: int, end: int, window: int) -> int | None:
    """The second from which every window up to the end holds the limits."""
    since = None
    for second in range(end - window, start - 1, -1):
        if not holds(ledger.between(second, second + window), limits):
            break
        since = second
    return since


def efficiency(point: Point, base: Point) -> float | None:
    linear = base.capacity / base.replicas * point.replicas
    return round(point.capacity / linear, 4) if linear else None


def scaling(points: Sequence[Point], least: float) -> Iterator[Check]:
    base = points[0]
    name = replicas(base.replicas)
    if base.limited_by != "server":
        code, why = _FLOORS[base.limited_by]
        message = (
            f"{name}: {why} at {show_rate(base.capacity)}, so the scaling cannot be calculated"
        )
        yield Check(code, name, "inconclusive", message)
        return
    if not base.capacity:
        yield Check("no_capacity", name, "fail", f"{name}: no rate held the limits")
        return
    for point in points[1:]:
        name, share = replicas(point.replicas), point.efficiency or 0
        message = (
            f"{name}: {show_rate(point.capacity)} is {show_share(share)} of linear; "
            f"the least is {show_share(least)}"
        )
        code = "efficiency"
        answer: Verdict = "pass" if share >= least else "fail"
        if answer == "fail" and point.limited_by != "server":
            (code, why), answer = _FLOORS[point.limited_by], "inconclusive"
            message += f", but {why} first"
        yield Check(code, name, answer, message)


def off_even(point: Point) -> float:
    """How far the furthest replica's share is from an even one, as a part of that."""
    return max((abs(share * point.replicas - 1) for share in point.shares.values()), default=0.0)


def cautions(points: Sequence[Point]) -> Iterator[Note]:
    for point in points:
        name = replicas(point.replicas)
        if point.limited_by != "server":
            yield Note("floor", f"{name} may hold more: {_FLOORS[point.limited_by][1]}")
        if off_even(point) > _UNEVEN:
            yield Note(
                "uneven",
                f"{name}: the load is uneven, with one replica {show_share(off_even(point))} "
                "away from an equal share of the requests; "
                "look for a port-forward, sticky sessions, or too few or long-lived connections",
            )
