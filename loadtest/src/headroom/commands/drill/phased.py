"""Plays a drill that acts in the middle of one unbroken run of load."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator

import msgspec

from headroom.analysis import drills, verdict
from headroom.analysis.diagnosis.explain import explain
from headroom.analysis.diagnosis.rules import growth
from headroom.commands.check import gaps, required_rate, unjudged
from headroom.commands.drill.state import DrillState
from headroom.options.units import show_rate
from headroom.result import Check, Phase, Result
from headroom.targets.target import ReplicaWatch
from headroom.wire.tally import Ledger

_LOOK_INTERVAL = 1.0
# The timetable is cut short when the drill ends, so it only has to be long enough.
_SPARE_TIME = 300


class PhasedDrill(ABC):
    """`act` is a generator. It yields while it waits, and is resumed after each look."""

    lead_in: tuple[float, float] | None = None

    def __init__(self, drill: DrillState) -> None:
        self.drill, self.settings = drill, drill.settings
        self.rate = required_rate(self.settings)
        self.duration = math.ceil(self.settings.duration)
        # A request that is within the limits has been answered this long after it was due.
        self.lag = math.ceil(self.settings.p99 / 1000)
        self.ledger = Ledger(0)
        self.starts = {"before": 0}
        self._replica_watch = ReplicaWatch(self.settings.patience, drill.progress.say)
        self._acted = False

    @abstractmethod
    def act(self) -> Iterator[None]:
        """Runs once the phase "before" has held, and notes in `starts` when the others start."""

    @abstractmethod
    def judge(self, result: Result) -> list[Check]:
        """Judges what followed "before", and sums it up in the record."""

    def wait(self, until: float) -> Iterator[None]:
        while self.drill.now < until:
            yield

    def wait_for(self, done: Callable[[], object], deadline: float) -> Generator[None, None, bool]:
        while self.drill.now < deadline:
            yield
            if done():
                return True
        return False

    def phases(self, end: float) -> dict[str, Phase]:
        edges, phases = [*self.starts.values(), math.ceil(end)], {}
        for name, start, stop in zip(self.starts, edges, edges[1:], strict=False):
            stop = min(stop, edges[-1])
            if start < stop:
                cpu = self.drill.nodes.busiest(self.drill.origin + start, self.drill.origin + stop)
                figures = msgspec.structs.asdict(self.ledger.between(start, stop))
                phases[name] = Phase(name=name, start=start, end=stop, node_cpu=cpu, **figures)
        return phases

    def judge_phase(self, result: Result, name: str, max_lost: int | None = None) -> list[Check]:
        if not (phase := self.phases(result.duration_s).get(name)):
            return []
        checks = drills.phase(phase, result.limits, max_lost)
        return drills.excuse(checks, phase.node_cpu, result.errors)

    def _whole(self) -> Iterator[None]:
        # A request still in flight at the action must not count against the time before it.
        yield from self.wait(self.duration + self.lag)
        self.starts["stopping"] = self.duration
        # A request that hangs is in no figure until its timeout. A step in the load cannot wait.
        timed_out = self.duration + self.settings.timeout + 2
        deadline = self.lead_in[1] - 2 if self.lead_in else timed_out
        while self.ledger.answered_until < self.duration and self.drill.now < deadline:
            yield
        before = self.ledger.between(0, self.duration)
        is_whole = self.ledger.answered_until >= self.duration
        if is_whole and drills.holds(before, self.settings.limits, at_best=True):
            del self.starts["stopping"]
            self._acted = True
            yield from self.act()
        self.drill.load.finish(math.ceil(self.drill.now + 0.5))

    def run(self) -> Result:
        drill, settings, steps = self.drill, self.settings, self._whole()
        next_look = None

        def watch(elapsed: float, ledger: Ledger) -> None:
            nonlocal next_look
            if next_look is None:
                drill.origin += drill.now - elapsed + settings.warmup
                drill.record.replicas.clear()
                self.ledger, next_look = ledger, -settings.warmup
            show(elapsed, ledger)
            if drill.now >= next_look:
                next_look = drill.now + _LOOK_INTERVAL
                if self._acted or not drill.record.replicas:
                    self._replica_watch.see(drill.refresh())
                next(steps, None)

        waits = settings.timeout + settings.patience + settings.allowance
        longest = 2 * self.duration + waits + _SPARE_TIME
        label = f"{drill.record.kind} at {show_rate(self.rate)}"
        with drill.progress.run(label, settings.warmup, 0) as show, drill.load.watched_by(watch):
            run = drill.load.run(
                self.rate, settings.warmup, longest, self.lead_in, keep_seconds=True, ramps=True
            )
        result = unjudged(run, settings)
        result.warnings += drill.load.profiles.stop_recording()
        result.timeline = [second for second in result.timeline if second.second < run.duration]
        if run.cut_short:
            drill.record.summary = "cut short"
            checks = [run.cut_short]
        else:
            checks = [*self._checks(result), *growth.checks(run.profile, run.duration)]
            if all(check.verdict == "pass" for check in checks):
                checks += [*verdict.broken_routes(result), *gaps(run, result)]
        drill.record.phases = list(self.phases(run.duration).values())
        for phase in drill.record.phases[:1]:
            result.warnings += verdict.too_few(phase, result.limits, f"{phase.name}: ")
        verdict.conclude(result, checks)
        explain(result, run.profile, run.ledger.paths)
        if result.has_reason("lost"):  # the drill itself is the cause, and has its own advice
            result.diagnosis = None
        return result

    def _checks(self, result: Result) -> list[Check]:
        checks = self.judge_phase(result, "before")
        if self._acted:
            checks += self.judge(result)
        else:
            self.drill.record.summary = "nothing was done"
            message = "the limits did not hold before the drill acted, so it did not act"
            failed = any(check.verdict == "fail" for check in checks)
            checks.insert(0, Check("unwell", "before", verdict.answer(False, not failed), message))
        own = [check for check in checks if check.code not in drills.NOT_THE_GENERATORS]
        return [*verdict.generator_doubts(result, own), *checks]
