"""`headroom find`: runs checks at the rates that the search asks for."""

import dataclasses
import math
import time
from collections.abc import Callable
from functools import partial

from headroom.analysis import broken, unmeasured, verdict
from headroom.analysis.capacity import evidence, overload, search
from headroom.analysis.capacity.conclusion import summarise
from headroom.analysis.database import rows
from headroom.analysis.database.facts import Use
from headroom.analysis.fleet import database as database_sizing
from headroom.commands.check import measure, probe
from headroom.commands.database import diagnose
from headroom.errors import CannotRun
from headroom.load import generator
from headroom.load.generator import LoadGenerator, Watcher
from headroom.options import units
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.report.progress import Progress
from headroom.result import Check, Result, Step
from headroom.targets import services
from headroom.targets.database import inspector
from headroom.targets.database.meter import Meter
from headroom.wire.tally import Ledger

_FIRST_RATE = 100.0
_ROUGHLY, _ROUGH_STEP = 0.25, 10.0
_TIME_TO_RECOVER = 60.0
# If nothing has passed yet, there may be nothing to recover to.
_TIME_TO_SETTLE = 3.0
# Long enough to show a growing queue. Steps that only look for the limit are this short.
_SHORTEST_STEP = 4
# A search has this many seconds, or else the time of this many steps if that is more.
_BUDGET, _BUDGET_IN_STEPS = 275.0, 11.5
# Gaps that one step may have by chance. No other rate would close any other gap.
_PASSING_GAPS = ("unsteady_mix", "failed_its_only_try")


def find(settings: Settings, progress: Progress) -> Result:
    refuse_values_without_target(settings)
    service = services.identify(settings)
    (database,) = inspector.described(1)
    meter, uses = Meter(database.pid, settings.warmup), dict[float | None, Use]()
    with generator.start(settings, progress) as load, load.watched_by(service.watch):
        load.profiles.follow(service.exec_commands())

        def try_rate(rate: float, label: str) -> Result:
            with load.watched_by(meter):
                run = measure(load, settings, rate, label, is_step=True)
            uses[rate] = meter.use
            if run.verdict == "pass":
                verdict.conclude(run, rows.gaps(database))
            return run

        def refine(result: Result) -> None:
            use = uses[(result.broken_step or result).offered_rate]
            diagnose(result, database, use, load, partial(_search_again, load, settings, result))

        found = find_capacity(load, settings, try_rate, replicas=service.count, refine=refine)
        result = load.end(found)
    rows.add(result, database)
    if settings.target and database.rows is not None:
        database_sizing.add(
            result, uses.get(result.capacity), settings.target, settings.utilisation
        )
    service.describe(result)
    return result


def _search_again(load: LoadGenerator, settings: Settings, before: Result) -> Result:
    """A rough search is enough to show what an index gains."""
    first = 2 * ((before.broken_step or before).offered_rate or 1)
    duration = settings.duration if settings.routes else min(settings.duration, _ROUGH_STEP)
    rough = dataclasses.replace(
        settings, rate=first, precision=_ROUGHLY, duration=duration, target=None
    )

    def try_rate(rate: float, label: str) -> Result:
        return measure(load, rough, rate, f"with the index, {label}", is_step=True)

    return find_capacity(load, rough, try_rate)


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
    refine: Callable[[Result], None] | None = None,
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
        deadline += load.ramp_time  # or long journeys would leave time for a few steps only
        if ending := _ending(run):
            break
        steps.append(overload.as_step(run))
        why = "".join(f": {reason.message}" for reason in steps[-1].reasons[:1])
        load.progress.say(f"{label} {steps[-1].verdict}{why}")
        if ending := _broken_route(runs):
            break
        if not _deserves_another_try(run, steps):
            left = math.floor((deadline - clock()) / step_time)
            rate = search.next_rate(
                steps, first, lowest, highest, settings.precision, bool(guess), left
            )
        if rate and steps[-1].verdict != "pass":
            ending = _recover(load, settings, steps)
    return summarise(runs, steps, ending, settings, replicas, refine)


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
        if unmeasured.is_gap(check) and check.code not in _PASSING_GAPS:
            return check
        if check.code == "route_missing" and not run.has_reason("generator", "errors"):
            return check
    return None


def _broken_route(runs: list[Result]) -> Check | None:
    """At a low enough rate, a step would pass only because it never chose that route."""
    if len(runs) < 2 or any(run.verdict != "fail" or not run.successes for run in runs):
        return None
    before = {route.name for route in broken.routes(runs[-2])}
    for route in broken.routes(runs[-1]):
        if route.name in before and route.fails_at_any_rate:
            return Check("route_fails", route.name, "fail", str(route))
    return None


def _deserves_another_try(run: Result, steps: list[Step]) -> bool:
    """One hiccup of a generator that has CPU to spare should not set the limit."""
    tries = evidence.tries(steps, run.offered_rate)
    hiccup = steps[-1].verdict == "inconclusive" and not verdict.is_saturated(run)
    return hiccup and tries == 1 and len(steps) < search.MAX_STEPS - 1


def _recover(load: LoadGenerator, settings: Settings, steps: list[Step]) -> Check | None:
    """Sends a trickle until it is answered well, so that one step's queue cannot fail the next."""
    held = search.bracket(steps).low
    rate = min(held or steps[-1].offered_rate, 10.0)
    trickle = dataclasses.replace(settings, warmup=0.0, duration=max(1.0, 1 / rate), routes={})
    # What is left of a backlog would hide the growth of the next one.
    put_off = math.inf if any(reason.code == "backlog" for reason in steps[-1].reasons) else 0
    deadline = time.monotonic() + (_TIME_TO_RECOVER if held or put_off else _TIME_TO_SETTLE)
    while time.monotonic() < deadline:
        run = probe(load, trickle, rate, "letting the server recover")
        # Too few requests for the real limits: one slow route would always break those.
        quick = run.latency_ms and run.latency_ms.p50 <= settings.p99
        has_recovered = quick and run.failures <= run.requests / 5
        before, put_off = put_off, run.server.put_off if run.server and put_off else 0
        is_draining = 0 < put_off < before and time.monotonic() < deadline - _TIME_TO_SETTLE
        if (has_recovered and not is_draining) or run.has_reason(*verdict.CUT_SHORT, "stopped"):
            return _ending(run)
    if not held:
        return None
    message = (
        f"the server did not recover within {_TIME_TO_RECOVER:g} s of the step at "
        f"{show_rate(steps[-1].offered_rate)}, so the search stopped"
    )
    return Check("no_recovery", "the server recovers", "inconclusive", message)
