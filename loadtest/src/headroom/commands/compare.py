"""Loads the base and the new version in alternating turns, until the difference is clear."""

import contextlib
import math
import os
import time
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean

from msgspec import structs

from headroom.analysis import templates, unmeasured, verdict
from headroom.analysis.comparison.figures import LEAST_PAIRS
from headroom.analysis.comparison.judge import Judgement, Turn, judge
from headroom.analysis.database import changes, rows
from headroom.analysis.database.facts import Database, Use
from headroom.analysis.database.statements import Senders
from headroom.analysis.diagnosis.explain import add_costs, unnamed_routes
from headroom.commands.check import common_conditions, coverage, probe, required_rate
from headroom.commands.database import judge_change
from headroom.errors import CannotRun
from headroom.load import generator
from headroom.load.generator import LoadGenerator, Measurement, timestamp
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.report.progress import Progress
from headroom.result import Check, Figures, Limits, Note, Result, Route, Server, Service
from headroom.targets import project
from headroom.targets.database import inspector
from headroom.wire.tally import Counts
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
            return probe(self.load, brief, rate, f"{self.name}, {show_rate(rate)}")

    def take_turn(self, rate: float) -> Check | None:
        """The turn's last lines come in while the other side has its turn.

        The same users take every turn, so that their journeys go on from one to the next.
        """
        with self._named():
            run = self.load.run(rate, 0, _TURN, ramps=True, keeps_users=True)
        if not run.cut_short:
            self.runs.append(run)
        return run.cut_short

    def turns(self, count: int, names: Mapping[str, str]) -> Iterator[Turn]:
        for run in self.runs[:count]:
            run.ledger.merge_routes(names)
            routes = [route for route in run.ledger.routes() if not route.own]
            add_costs(routes, run.profile, run.ledger.paths)
            routes += list(unnamed_routes(routes, run.profile))
            latencies = {name: counts.latency for name, counts in run.ledger.by_route.items()}
            memory = {usage.worker: usage.memory for usage in run.profile.usage}
            is_whole = len(memory) == sum(s.workers for s in run.profile.statuses.values())
            total = sum(memory.values()) if is_whole else None
            yield Turn({route.name: route for route in routes}, latencies, total)

    def senders(self) -> Senders:
        turns = (run.profile.of("statement") for run in self.runs)
        return ChainMap(self.load.profiles.senders, *turns)

    def end(self, result: Result) -> list[Check]:
        """Lets the locustfile clean up, and gives what it held against this side."""
        ended = self.load.end(structs.replace(result, checks=[]))
        return [structs.replace(c, message=f"on {self.name}: {c.message}") for c in ended.checks]


def _judge(base: _Side, new: _Side, count: int) -> Judgement:
    runs = base.runs + new.runs
    paths = {name: path for run in runs for name, path in run.ledger.paths.items()}
    # One by one, such URLs are too rare to be judged.
    known = {name for run in new.runs for name in run.profile.groups}
    names = templates.for_varied_urls(paths, known)
    # A rare task may have been sent only before the turns.
    early = (route for run in new.runs[:1] for route in run.ledger.unjudged().warmup)
    tried = {names.get(route.name, route.name) for route in early}
    turns = [*base.turns(count, names)], [*new.turns(count, names)]
    return judge(*turns, new.settings.max_errors, tried)


def compare(urls: tuple[str, str], settings: Settings, progress: Progress) -> Result:
    rate, started_at, metrics = required_rate(settings), timestamp(), settings.metrics
    if len(metrics) not in (0, 2):
        raise CannotRun("--metrics: give it twice, for the base and then for the new version")
    databases, began = inspector.described(2), time.time()
    if failed := changes.failed_migrations(databases[1]):
        result = _blank(urls[1], settings, started_at)
        verdict.conclude(result, failed)
        return _with_its_data(result, databases[1])
    with contextlib.ExitStack() as stack:
        sides = []
        for number, name in enumerate(("the base", "the new version")):
            own = replace(settings, base_url=urls[number], metrics=metrics[number : number + 1])
            load = stack.enter_context(generator.start(own, progress, rate))
            sides.append(_Side(name, own, load))
        base, new = sides
        rate, warnings, has_held = _warm_up(base, new, rate)
        result = _blank(urls[1], settings, started_at)
        if not has_held:  # if a scan is why, the turns would only measure its queue
            judge_change(result, databases, Use(began, time.time()), new.senders(), progress)
        if result.verdict != "fail":
            cut = _alternate(base, new, rate)
            unread = [note for side in sides for note in side.load.profiles.stop_recording()]
            result = _summarise(base, new, rate, started_at, cut)
            # What is missing from a run that was cut short needs no other reason.
            result.warnings = warnings if cut else result.warnings + warnings + unread
            judge_change(result, databases, Use(began, time.time()), new.senders(), progress)
        verdict.conclude(result, [check for side in sides for check in side.end(result)])
    return _with_its_data(result, databases[1])


def _blank(url: str, settings: Settings, started_at: str) -> Result:
    """With no request yet."""
    result = Result(
        command="compare",
        url=masked_url(url),
        started_at=started_at,
        duration_s=0,
        limits=Limits(max_errors=settings.max_errors),
        offered_rate=None,
        achieved_rate=0,
        conditions=coverage(settings) | common_conditions(settings),
        **Counts().figures(),
    )
    if name := os.environ.get(_BASE_NAME):
        result.conditions["base"] = name
        result.service = Service(project.name() or "service", project.commit())
    return result


def _with_its_data(result: Result, database: Database) -> Result:
    result.migrations = changes.migrations(database)
    if database.unfilled:
        result.checks = [check for check in result.checks if check.verdict != "pass"]
    rows.add(result, database)
    return result


def _warm_up(base: _Side, new: _Side, rate: float) -> tuple[float, list[Note], bool]:
    """Gives a rate that the base can bear, as in overload every figure is the queue's.

    It also says whether the new version held the limits at that rate.
    """
    asked = rate
    for halvings in range(_MOST_HALVINGS + 1):
        old, run = base.warm_up(rate), new.warm_up(rate)
        is_busy = _is_busy(old.server or run.server)  # an old base cannot say
        if not (is_busy or _is_strained(old)) or rate < 2 / _TURN or halvings == _MOST_HALVINGS:
            break
        rate /= 2
    message = f"{show_rate(asked)} was too much for the base, so both ran at {show_rate(rate)}"
    return rate, [Note("rate_lowered", message)] if rate < asked else [], run.verdict == "pass"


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
            show(2 * done * _TURN, None)
            if cut := base.take_turn(rate):
                return cut
            # Only now have the last lines of every pair come in. Another pair could unsettle it.
            if done >= planned and _judge(base, new, done).is_settled:
                break
            if cut := new.take_turn(rate):
                return cut
    return None


def _summarise(base: _Side, new: _Side, rate: float, started_at: str, cut: Check | None) -> Result:
    settings, count, total = new.settings, len(new.runs), Counts()
    for run in new.runs:
        total.merge(run.ledger.total)
    found = _judge(base, new, count)
    result = structs.replace(
        _blank(settings.address or "", settings, started_at),
        duration_s=count * _TURN,
        offered_rate=rate,
        achieved_rate=round(total.latency.total / (count * _TURN or 1), 2),
        changes=found.changes,
        warnings=found.warnings,
        **total.figures(),
    )
    result.conditions.setdefault("base", masked_url(base.settings.address or ""))
    result.conditions |= {"turns": f"{count} of {_TURN:g} s each"}
    checks = [cut] if cut else [*found.checks, *_beyond_the_routes(base, new, result)]
    if not checks and all(
        None in change.figures.get("p50_ms", (None,)) for change in found.changes
    ):
        checks = [Check("no_requests", "routes", "inconclusive", "no route could be compared")]
    elif not checks:
        what = "cost, latency, size or errors" if settings.metrics else "latency, size or errors"
        message = f"no route is worse in {what} than on {result.conditions['base']}"
        checks = [Check("regression", "routes", "pass", message)]
    verdict.conclude(result, checks)
    return result


def _beyond_the_routes(base: _Side, new: _Side, result: Result) -> Iterator[Check]:
    own: defaultdict[str, list[Route]] = defaultdict(list)
    for route in (route for run in new.runs for route in run.ledger.routes() if route.own):
        own[route.name].append(route)
    for name, turns in own.items():
        requests, failures = sum(r.requests for r in turns), sum(r.failures for r in turns)
        if failures:
            figures = Figures(requests=requests, failures=failures, latency_ms=None)
            checks = verdict.against(figures, result.limits, f"{name}: ")
            yield from (check for check in checks if check.verdict == "fail")
    if new.runs:
        yield from unmeasured.of_tasks(new.runs[-1].ledger)
    blind = [side.name for side in (base, new) if not any(run.profile.usage for run in side.runs)]
    yield from unmeasured.check("no_costs", blind if new.settings.metrics else ())
