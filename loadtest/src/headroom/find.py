"""`headroom find`: runs checks at the rates that the search asks for."""

import dataclasses
import time
from collections.abc import Callable

from headroom import fleet, search, sizing, units, verdict
from headroom.check import measure
from headroom.errors import CannotRun
from headroom.fleet import Fleet
from headroom.progress import Progress
from headroom.result import Check, Note, Result, Step
from headroom.settings import Settings
from headroom.units import show_rate

_FIRST_RATE = 100.0
_TIME_TO_RECOVER = 60.0
# If nothing has passed yet, there may be nothing to recover to.
_TIME_TO_SETTLE = 3.0


def find(settings: Settings, progress: Progress) -> Result:
    refuse_values_without_target(settings)
    with fleet.start(settings, progress) as workers:

        def try_rate(rate: float, label: str) -> Result:
            return measure(workers, settings, rate, progress, label)

        return climb(workers, settings, progress, try_rate)


def refuse_values_without_target(settings: Settings) -> None:
    if settings.values and not settings.target:
        raise CannotRun("--values writes the sizing for a target; add --target, like --target 3000")


def climb(
    workers: Fleet,
    settings: Settings,
    progress: Progress,
    try_rate: Callable[[float, str], Result],
    guess: float | None = None,
) -> Result:
    highest = settings.max_rate or units.MAX_RATE
    lowest = min(max(1.0, 2 / settings.duration), highest)
    first = max(guess or settings.rate or _FIRST_RATE, lowest)
    runs: list[Result] = []
    steps: list[Step] = []
    ending: Check | None = None
    rate: float | None = min(first, highest)
    while rate and not ending:
        label = f"step {len(steps) + 1}: {show_rate(rate)}"
        runs.append(run := try_rate(rate, label))
        if ending := _ending(run):
            break
        steps.append(_as_step(run))
        progress.say(f"{label} {run.verdict}" + "".join(f": {r.message}" for r in run.reasons[:1]))
        if not _deserves_another_try(run, steps):
            rate = search.next_rate(steps, first, lowest, highest, settings.precision, bool(guess))
        if rate and run.verdict != "pass":
            ending = _recover(workers, settings, steps, progress)
    return _summarise(runs, steps, ending, settings)


def _as_step(run: Result) -> Step:
    return Step(**{name: getattr(run, name) for name in Step.__struct_fields__})


def _ending(run: Result) -> Check | None:
    """What no other rate would mend."""
    for check in run.checks:
        if check.code in verdict.CUT_SHORT:
            return check
        if check.code == "route_missing" and not run.has_reason("generator", "errors"):
            return check
    return None


def _deserves_another_try(run: Result, steps: list[Step]) -> bool:
    """One hiccup of a generator that has CPU to spare should not set the limit."""
    tries = sum(step.offered_rate == run.offered_rate for step in steps)
    hiccup = run.verdict == "inconclusive" and not verdict.is_saturated(run)
    return hiccup and tries == 1 and len(steps) < search.MAX_STEPS - 1


def _recover(
    workers: Fleet, settings: Settings, steps: list[Step], progress: Progress
) -> Check | None:
    """Sends a trickle until it is answered well, so that one step's queue cannot fail the next."""
    held = search.bracket(steps).low
    rate = min(held or steps[-1].offered_rate, 10.0)
    trickle = dataclasses.replace(settings, warmup=0.0, duration=max(1.0, 1 / rate), routes={})
    deadline = time.monotonic() + (_TIME_TO_RECOVER if held else _TIME_TO_SETTLE)
    while time.monotonic() < deadline:
        run = measure(workers, trickle, rate, progress, "letting the server recover")
        # Too few requests for the real limits: one slow route would always break those.
        quick = run.latency_ms and run.latency_ms.p50 <= settings.p99
        if (quick and run.failures <= run.requests / 5) or run.has_reason(*verdict.CUT_SHORT):
            return _ending(run)
    if not held:
        return None
    message = (
        f"the server did not recover within {_TIME_TO_RECOVER:g} s of the step at "
        f"{show_rate(steps[-1].offered_rate)}, so the search stopped"
    )
    return Check("no_recovery", "the server recovers", "inconclusive", message)


def _summarise(
    runs: list[Result], steps: list[Step], ending: Check | None, settings: Settings
) -> Result:
    """The figures are those of the last run at the capacity."""
    found = search.bracket(steps)
    at_capacity = [run for run in runs if run.offered_rate == found.low and run.verdict == "pass"]
    result = (at_capacity or runs)[-1]
    result.command, result.started_at, result.steps = "find", runs[0].started_at, steps
    result.capacity, result.bracket = found.low, (found.low, found.high)
    result.limited_by = search.limited_by(steps, settings.max_rate or units.MAX_RATE)
    if ending:
        result.checks = [ending]
    elif found.low:
        result.checks = [_limit(result, found), *result.checks]
    verdict.conclude(result, [])
    if found.passes == 1:
        message = f"{show_rate(found.low)} passed once, but the search ended before a second run"
        result.warnings.append(Note("unconfirmed", message))
    if settings.target and found.low and not ending:
        work_ms = sizing.work_ms(steps)
        result.sizing = sizing.size(found.low, work_ms, settings.target, settings.utilisation)
        if result.limited_by != "server":
            message = (
                "the server may hold more: the replicas may be too many, MAX_IN_FLIGHT too low"
            )
            result.warnings.append(Note("sized_from_floor", message))
    return result


def _limit(result: Result, found: search.Bracket) -> Check:
    held = f"{show_rate(found.low)} held {'twice' if found.passes > 1 else 'once'}"
    above = show_rate(found.high or 0)
    match result.limited_by:
        case "server":
            return Check("capacity", "capacity", "pass", f"{held}, and {above} did not")
        case "max_rate":
            return Check("capacity", "capacity", "pass", f"{held}, and --max-rate allows no more")
        case "generator":
            message = f"{held}, but the generator could not send {above} on time; add --processes"
            return Check("generator", "capacity", "inconclusive", message)
        case _:
            message = f"{held}, and the steps ran out before a limit; start from a higher --rate"
            return Check("out_of_steps", "capacity", "inconclusive", message)
