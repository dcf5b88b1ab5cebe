"""Loads the base and the new version in alternating turns, until the difference is clear."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean

from headroom.analysis import templates, verdict
from headroom.analysis.comparison import LEAST_PAIRS, Judgement, Turn, judge
from headroom.analysis.diagnosis.explain import add_costs
from headroom.commands.check import common_conditions, measure, required_rate, unjudged
from headroom.errors import CannotRun
from headroom.load import generator
from headroom.load.generator import LoadGenerator, Measurement, timestamp
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.report.progress import Progress
from headroom.result import Check, Limits, Note, Result, Server, Service
from headroom.targets import project
from headroom.wire.tally import Counts, Ledger
from headroom.wire.urls import masked_url

_TURN = 1.0
# While a route is too close to call, the turns go on, up to this many times --duration.
_MOST_EXTENSION = 3
_MOST_HALVINGS = 5
# `make compare` names the base's commit here.
_BASE_NAME = "HEADROOM_BASE"


class _Side:
    def __init__(self, name: str, settings: Settings, load: LoadGenerator) -> None:
        self.name, self.settings, self.load = name, settings, load
        self.runs: list[Measurement] = []

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except CannotRun as error:
            raise CannotRun(f"on {self.name}: {error}") from None

    def warm_up(self, rate: float) -> Result:
        brief = replace(self.settings, warmup=_TURN, duration=max(self.settings.warmup, _TURN))
        with self._named():
            return measure(self.load, brief, rate, f"{self.name}, {show_rate(rate)}")

    def take_turn(self, rate: float) -> Check | None:
        """The turn's last lines come in while the other side has its turn."""
        with self._named():
            run = self.load.run(rate, 0, _TURN)
        if not run.cut_short:
            self.runs.append(run)
        return run.cut_short

    def turns(self, count: int, names: Mapping[str, str]) -> Iterator[Turn]:
        for run in self.runs[:count]:
            run.ledger.merge_routes(names)
            routes = [route for route in run.ledger.routes() if not route.own]
            add_costs(routes, run.profile, run.ledger.paths)
            yield {route.name: route for route in routes}


def _judge(base: _Side, new: _Side, count: int) -> Judgement:
    runs = base.runs + new.runs
    paths = {name: path for run in runs for name, path in run.ledger.paths.items()}
    # One by one, such URLs are too rare to be judged.
    known = {name for run in new.runs for name in run.profile.groups}
    names = templates.for_varied_urls(paths, known)
    return judge([*base.turns(count, names)], [*new.turns(count, names)], new.settings.max_errors)


def compare(urls: tuple[str, str], settings: Settings, progress: Progress) -> Result:
    rate, started_at, metrics = required_rate(settings), timestamp(), settings.metrics
    if len(metrics) not in (0, 2):
        raise CannotRun("--metrics: give it twice, for the base and then for the new version")
    with contextlib.ExitStack() as stack:
        sides = []
        for number, name in enumerate(("the base", "the new version")):
            own = replace(settings, base_url=urls[number], metrics=metrics[number : number + 1])
            load = stack.enter_context(generator.start(own, progress, rate))
            sides.append(_Side(name, own, load))
        base, new = sides
        rate, warnings = _warm_up(base, new, rate)
        cut = _alternate(base, new, rate)
        unread = [note for side in sides for note in side.load.profiles.stop_recording()]
        result = _summarise(base, new, rate, started_at, cut)
        # What is missing from a run that was cut short needs no other reason.
        result.warnings = warnings if cut else result.warnings + warnings + unread
        for side in sides:  # so that the locustfile can clean up
            side.load.end(unjudged(Measurement("", Ledger(0), rate), settings))
    return result


def _warm_up(base: _Side, new: _Side, rate: float) -> tuple[float, list[Note]]:
    """Gives a rate that they can bear, as in overload every figure is the queue's."""
    asked = rate
    for halvings in range(_MOST_HALVINGS + 1):
        old, run = base.warm_up(rate), new.warm_up(rate)
        is_busy = _is_busy(old.server or run.server)  # an old base cannot say
        if not (is_busy or _is_strained(old)) or rate < 2 / _TURN or halvings == _MOST_HALVINGS:
            break
        rate /= 2
    message = f"{show_rate(asked)} was too much for the base, so both ran at {show_rate(rate)}"
    return rate, [Note("rate_lowered", message)] if rate < asked else []


def _is_busy(server: Server | None) -> bool:
    """Above half of the CPU, a little more work makes a much longer queue."""
    if not server or not server.timeline:
        return False
    return fmean(second.cpus for second in server.timeline) > server.cpus / 2


def _is_strained(run: Result) -> bool:
    is_overloaded = run.failed_mostly(lambda error: error.is_overload)
    return is_overloaded or run.has_reason("falling_behind", "generator")


def _alternate(base: _Side, new: _Side, rate: float) -> Check | None:
    planned = max(math.ceil(base.settings.duration / _TURN), LEAST_PAIRS)
    with new.load.progress.run("taking turns", 0, 0) as show:
        for done in range(planned * _MOST_EXTENSION):
            # The newest turn is left out, as its last lines are still to come.
            if done >= planned and _judge(base, new, done - 1).is_settled:
                break
            show(2 * done * _TURN, None)
            if cut := base.take_turn(rate) or new.take_turn(rate):
                return cut
    return None


def _summarise(base: _Side, new: _Side, rate: float, started_at: str, cut: Check | None) -> Result:
    settings, count, total = new.settings, len(new.runs), Counts()
    for run in new.runs:
        total.merge(run.ledger.total)
    found = _judge(base, new, count)
    result = Result(
        command="compare",
        url=masked_url(settings.address or ""),
        started_at=started_at,
        duration_s=count * _TURN,
        limits=Limits(max_errors=settings.max_errors),
        offered_rate=rate,
        achieved_rate=round(total.latency.total / (count * _TURN or 1), 2),
        changes=found.changes,
        warnings=found.warnings,
        conditions={"base": masked_url(base.settings.address or "")},
        **total.figures(),
    )
    result.conditions |= {"turns": f"{count} of {_TURN:g} s each"} | common_conditions(settings)
    if name := os.environ.get(_BASE_NAME):
        result.conditions["base"] = name
        result.service = Service(project.name() or "service", project.commit())
    checks, judged = found.checks, len(found.changes) - len(found.warnings)
    if cut:
        checks = [cut]
    elif not checks and not judged:
        checks = [Check("no_requests", "routes", "inconclusive", "no route could be compared")]
    elif not checks:
        has_costs = any(None not in change.figures["cpu_ms"] for change in found.changes)
        what = "CPU, queries, blocking, latency or errors" if has_costs else "latency or errors"
        message = f"no route is worse in {what} than on {result.conditions['base']}"
        checks = [Check("regression", "routes", "pass", message)]
    verdict.conclude(result, checks)
    return result
