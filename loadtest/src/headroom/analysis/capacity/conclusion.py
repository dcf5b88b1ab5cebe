"""Turns the runs of a search into its result: a capacity and a fleet, or why there is none."""

from collections.abc import Callable

from headroom.analysis import unmeasured, verdict
from headroom.analysis.capacity import evidence, search
from headroom.analysis.fleet import sizing
from headroom.options import units
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.result import BrokenStep, Check, Note, Result, Step

# Further above the limit than this, something else may have given way too.
_NEAR_THE_LIMIT = 1.5
# What the replicas share is full once a wait for it has grown this many times with the load.
_SATURATED, _LEAST_WAIT_MS = 3, 10
_WAIT_OF = {"db_query": "query", "downstream": "outbound"}


def summarise(
    runs: list[Result],
    steps: list[Step],
    ending: Check | None,
    settings: Settings,
    replicas: int,
    refine: Callable[[Result], None] | None = None,
) -> Result:
    """The figures are those of the last run at the capacity.

    `refine` may change the diagnosis, on which the sizing depends.
    """
    found = search.bracket(steps)
    passed = [run for run, step in zip(runs, steps, strict=False) if step.verdict == "pass"]
    result = ([run for run in passed if run.offered_rate == found.low] or runs)[-1]
    checks = [ending] if ending else result.checks
    if broken := _broken_run(runs, found):
        _take_diagnosis(result, broken, passed)
    result.command, result.started_at, result.steps = "find", runs[0].started_at, steps
    result.capacity, result.bracket = found.low, (found.low, found.high)
    result.limited_by = search.limited_by(steps, settings.max_rate or units.MAX_RATE)
    if found.low and not ending:
        checks = [_limit(result, found, settings.precision), *checks]
        if broken and result.diagnosis and result.diagnosis.cause == "starved":
            checks[:1] = unmeasured.check("busy_machine", [show_rate(broken.offered_rate or 0)])
    result.checks = []
    verdict.conclude(result, checks)
    result.warnings += _cautions(steps, found)
    if refine:
        refine(result)
    if settings.target and found.low and not ending:
        _size(result, found.low, settings.target, settings.utilisation, replicas)
    return result


def _broken_run(runs: list[Result], found: search.Bracket) -> Result | None:
    """The failure nearest to the capacity, unless one just above it shows its cause better."""
    failed = [run for run in reversed(runs) if run.diagnosis and run.verdict == "fail"]
    failed = [run for run in failed if found.high and (run.offered_rate or 0) >= found.high]
    failed.sort(key=lambda run: run.offered_rate or 0)
    for run in failed:
        is_near = (run.offered_rate or 0) <= (found.high or 0) * _NEAR_THE_LIMIT
        if is_near and run.diagnosis and run.diagnosis.cause != "unknown":
            return run
    return next(iter(failed), None)


def _take_diagnosis(result: Result, broken: Result, passed: list[Result]) -> None:
    if broken.server and broken.diagnosis and passed:
        lightest = min(passed, key=lambda run: run.offered_rate or 0)
        kind = _WAIT_OF.get(broken.diagnosis.cause, "")
        was, now = (max(r.server_ms.get(kind, 0) for r in run.routes) for run in (lightest, broken))
        broken.server.shared_limit |= now > max(was * _SATURATED, was + _LEAST_WAIT_MS) and was > 0
    if broken.server and result.server:  # in overload, memory grows with the queues
        broken.server.memory_growth = result.server.memory_growth
    result.diagnosis, result.server = broken.diagnosis, broken.server
    if broken is not result:
        result.broken_step = BrokenStep(broken.offered_rate or 0, broken.routes, broken.errors)


def _cautions(steps: list[Step], found: search.Bracket) -> list[Note]:
    notes = []
    if found.passes == 1:
        message = f"{show_rate(found.low)} passed once, but the search ended before a second run"
        notes.append(Note("unconfirmed", message))
    for step in (steps[position] for position in evidence.excused(steps)):
        why = "".join(f" ({reason.message})" for reason in step.reasons[:1])
        message = f"{show_rate(step.offered_rate)} failed once{why}, and then passed"
        cause = "a cold start" if step is steps[0] else "a pause or chance"
        notes.append(Note("failed_once", f"{message}; the likely cause is {cause}"))
    return notes


def _size(result: Result, capacity: float, target: float, utilisation: float, count: int) -> None:
    if result.has_reason("unsteady") or any(map(unmeasured.is_gap, result.checks)):
        message = "no fleet is sized and no values are written, since the capacity is unknown"
        result.warnings.append(Note("not_sized", message))
        return
    if result.server and result.server.shared_limit and target > capacity:
        message = (
            f"{show_rate(target)} is out of reach, so no fleet is sized: the limit of "
            f"{show_rate(capacity)} is in something that all replicas share"
        )
        verdict.conclude(result, [Check("out_of_reach", "target", "fail", message)])
        return
    each = capacity / count
    result.sizing = sizing.size(each, target, utilisation)
    sizing.add_limits(result.sizing, each, result.steps, result)
    if count > 1:
        shared = f"{show_rate(capacity)} / {count} replicas = {show_rate(each)} for one"
        result.sizing.arithmetic.insert(0, shared)
    if result.limited_by != "server" or result.has_reason("out_of_steps"):
        message = "the capacity is only a lower bound, so fewer replicas may be enough"
        result.warnings.append(Note("sized_from_floor", message))


def _limit(result: Result, found: search.Bracket, precision: float) -> Check:
    held = f"{show_rate(found.low)} held {'twice' if found.passes > 1 else 'once'}"
    above = show_rate(found.high or 0)
    if conflict := evidence.disagreement(result.steps):
        return Check("unsteady", "capacity", "inconclusive", f"the steps disagree: {conflict}")
    match result.limited_by:
        case "server" if found.high == evidence.ceiling(result.steps):
            message = f"{held}, and the server refuses all above {above} once a burst is used up"
            return Check("capacity", "capacity", "pass", message)
        case "server" if (found.high or 0) <= found.top * (1 + precision) * 1.05:
            twice = evidence.tries(result.steps, found.high, "fail") > 1
            failed = f"{above} failed {'twice' if twice else 'once'}"
            return Check("capacity", "capacity", "pass", f"{held}, and {failed}")
        case "server":
            message = f"{held} and {above} failed, but the search ran out of steps between them"
            return Check("out_of_steps", "capacity", "inconclusive", message)
        case "max_rate":
            return Check("capacity", "capacity", "pass", f"{held}, and --max-rate allows no more")
        case "generator":
            message = f"{held}, but the generator could not send {above} on time; add --processes"
            return Check("generator", "capacity", "inconclusive", message)
        case _:
            message = f"{held}, and the steps ran out before a limit; start from a higher --rate"
            return Check("out_of_steps", "capacity", "inconclusive", message)
