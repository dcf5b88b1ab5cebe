"""`headroom find`: runs checks at the rates that the search asks for."""

import dataclasses
import math
import time
from collections.abc import Callable
from functools import partial

from headroom.analysis import sizing, verdict
from headroom.analysis.capacity import evidence, overload, search
from headroom.commands.check import measure
from headroom.errors import CannotRun
from headroom.load import generator
from headroom.load.generator import LoadGenerator, Watcher
from headroom.options import units
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.report.progress import Progress
from headroom.result import BrokenStep, Check, Note, Result, Step
from headroom.targets import services
from headroom.wire.tally import Ledger

_FIRST_RATE = 100.0
_TIME_TO_RECOVER = 60.0
# If nothing has passed yet, there may be nothing to recover to.
_TIME_TO_SETTLE = 3.0
# Long enough to show a growing queue. Steps that only look for the limit are this short.
_SHORTEST_STEP = 4
# A search has this many seconds, or else the time of this many steps if that is more.
_BUDGET, _BUDGET_IN_STEPS = 275.0, 11.5
# Further above the limit than this, something else may have given way too.
_NEAR_THE_LIMIT = 1.5
# They are no proof of overload, but a lower rate may end them too.
_MAY_END_AT_A_LOWER_RATE = (408, 429, 502)


def find(settings: Settings, progress: Progress) -> Result:
    refuse_values_without_target(settings)
    service = services.identify(settings)
    with generator.start(settings, progress) as load, load.watched_by(service.watch):
        load.profiles.follow(service.exec_commands())
        try_rate = partial(measure, load, settings, is_step=True)
        result = load.end(find_capacity(load, settings, try_rate, replicas=service.count))
    service.describe(result)
    return result


def refuse_values_without_target(settings: Settings) -> None:
    if settings.values and not settings.target:
        raise CannotRun("--values writes the sizing for a target; add --target, like --target 3000")


def find_capacity(
    load: LoadGenerator,
    settings: Settings,
    try_rate: Callable[[float, str], Result],
    guess: float | None = None,
    replicas: int = 1,
    clock: Callable[[], float] = time.monotonic,
) -> Result:
    """`replicas` is how many share the load, for the sizing."""
    highest = settings.max_rate or units.MAX_RATE
    lowest = min(max(1.0, 2 / settings.duration), highest)
    first = max(guess or settings.rate or _FIRST_RATE, lowest)
    runs: list[Result] = []
    steps: list[Step] = []
    ending: Check | None = None
    rate: float | None = min(first, highest)
    step_time = settings.warmup + settings.duration + 1
    deadline = clock() + max(_BUDGET, _BUDGET_IN_STEPS * step_time)
    while rate and not ending:
        label = f"step {len(steps) + 1}: {show_rate(rate)}"
        # A short step could miss a rare route, and a route with limits must be seen.
        is_scouting = not (guess or settings.routes or search.bracket(steps).high)
        is_scouting &= rate < highest and rate > search.bracket(steps).top
        with load.watched_by(_early_end(load, settings, rate, is_scouting)):
            run = try_rate(rate, label)
        runs.append(run)
        if ending := _ending(run):
            break
        steps.append(overload.as_step(run))
        why = f": {run.reasons[0].message}" if run.reasons else ""
        load.progress.say(f"{label} {run.verdict}{why}")
        if ending := _broken_route(runs):
            break
        if not _deserves_another_try(run, steps):
            left = math.floor((deadline - clock()) / step_time)
            rate = search.next_rate(
                steps, first, lowest, highest, settings.precision, bool(guess), left
            )
        if rate and run.verdict != "pass":
            ending = _recover(load, settings, steps)
    return _summarise(runs, steps, ending, settings, replicas)


def _early_end(load: LoadGenerator, settings: Settings, rate: float, is_scouting: bool) -> Watcher:
    """Ends a step once it has told all that it can, which also spares an overloaded server."""
    end = settings.duration

    def watch(elapsed: float, ledger: Ledger) -> None:
        nonlocal end
        measured = elapsed - settings.warmup
        soonest = max(math.ceil(measured + 0.5), _SHORTEST_STEP, math.ceil(2 / rate))
        if soonest < end and (
            is_scouting or overload.is_hopeless(ledger.total, rate, measured, end, settings.limits)
        ):
            end = soonest
            load.finish(end)

    return watch


def _ending(run: Result) -> Check | None:
    """What no other rate would fix."""
    for check in run.checks:
        if check.code in (*verdict.CUT_SHORT, "stopped"):
            return check
        if check.code == "route_missing" and not run.has_reason("generator", "errors"):
            return check
    return None


def _broken_route(runs: list[Result]) -> Check | None:
    """At a low enough rate, a step would pass only because it never chose that route."""
    if len(runs) < 2 or any(run.verdict != "fail" or not run.successes for run in runs):
        return None
    before = {route.name for route, _ in verdict.broken_routes(runs[-2])}
    for route, error in verdict.broken_routes(runs[-1]):
        may_end = error.is_overload or error.status in _MAY_END_AT_A_LOWER_RATE
        if route.name in before and not may_end:
            return Check("route_fails", route.name, "fail", verdict.always_fails(route, error))
    return None


def _deserves_another_try(run: Result, steps: list[Step]) -> bool:
    """One hiccup of a generator that has CPU to spare should not set the limit."""
    tries = evidence.tries(steps, run.offered_rate)
    hiccup = run.verdict == "inconclusive" and not verdict.is_saturated(run)
    return hiccup and tries == 1 and len(steps) < search.MAX_STEPS - 1


def _recover(load: LoadGenerator, settings: Settings, steps: list[Step]) -> Check | None:
    """Sends a trickle until it is answered well, so that one step's queue cannot fail the next."""
    held = search.bracket(steps).low
    rate = min(held or steps[-1].offered_rate, 10.0)
    trickle = dataclasses.replace(settings, warmup=0.0, duration=max(1.0, 1 / rate), routes={})
    deadline = time.monotonic() + (_TIME_TO_RECOVER if held else _TIME_TO_SETTLE)
    while time.monotonic() < deadline:
        run = measure(load, trickle, rate, "letting the server recover")
        # Too few requests for the real limits: one slow route would always break those.
        quick = run.latency_ms and run.latency_ms.p50 <= settings.p99
        has_recovered = quick and run.failures <= run.requests / 5
        if has_recovered or run.has_reason(*verdict.CUT_SHORT, "stopped"):
            return _ending(run)
    if not held:
        return None
    message = (
        f"the server did not recover within {_TIME_TO_RECOVER:g} s of the step at "
        f"{show_rate(steps[-1].offered_rate)}, so the search stopped"
    )
    return Check("no_recovery", "the server recovers", "inconclusive", message)


def _summarise(
    runs: list[Result], steps: list[Step], ending: Check | None, settings: Settings, replicas: int
) -> Result:
    """The figures are those of the last run at the capacity."""
    found = search.bracket(steps)
    at_capacity = [run for run in runs if run.offered_rate == found.low and run.verdict == "pass"]
    result, broken = (at_capacity or runs)[-1], _broken_run(runs, found)
    if broken:
        result.diagnosis, result.server = broken.diagnosis, broken.server
        if broken is not result:
            result.broken_step = BrokenStep(broken.offered_rate or 0, broken.routes, broken.errors)
    result.command, result.started_at, result.steps = "find", runs[0].started_at, steps
    result.capacity, result.bracket = found.low, (found.low, found.high)
    result.limited_by = search.limited_by(steps, settings.max_rate or units.MAX_RATE)
    if ending:
        result.checks = [ending]
    elif found.low:
        result.checks = [_limit(result, found, settings.precision), *result.checks]
    verdict.conclude(result, [])
    if found.passes == 1:
        message = f"{show_rate(found.low)} passed once, but the search ended before a second run"
        result.warnings.append(Note("unconfirmed", message))
    for step in (steps[position] for position in evidence.excused(steps)):
        why = "".join(f" ({reason.message})" for reason in step.reasons[:1])
        message = f"{show_rate(step.offered_rate)} failed once{why}, and then passed"
        cause = "a cold start" if step is steps[0] else "a pause or chance"
        result.warnings.append(Note("failed_once", f"{message}; the likely cause is {cause}"))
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


def _size(result: Result, capacity: float, target: float, utilisation: float, count: int) -> None:
    if result.has_reason("unsteady"):
        message = "no fleet is sized and no values are written, since the steps disagree"
        result.warnings.append(Note("not_sized", message))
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
