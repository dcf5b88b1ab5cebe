"""Plays a drill that acts in the middle of one unbroken run of load."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator

import msgspec

from headroom.analysis import drills, verdict
from headroom.analysis.diagnosis.explain import explain
from headroom.analysis.diagnosis.profile import Profile
from headroom.commands.check import required_rate, timestamp, unjudged
from headroom.commands.drill.context import Stage
from headroom.options.units import show_rate
from headroom.result import Check, Phase, Result
from headroom.targets.target import Vigil
from headroom.wire.tally import Ledger

_LOOK_INTERVAL = 1.0
# The timetable is cut short when the script ends, so it only has to be long enough.
_SPARE_TIME = 300


class Script(ABC):
    """A script is a generator. It yields while it waits, and is resumed after each look."""

    lead_in: tuple[float, float] | None = None

    def __init__(self, stage: Stage) -> None:
        self.stage, self.settings = stage, stage.settings
        self.rate = required_rate(self.settings)
        self.duration = math.ceil(self.settings.duration)
        # A request that is within the limits has been answered this long after it was due.
        self.lag = math.ceil(self.settings.p99 / 1000)
        self.ledger = Ledger(0)
        self.starts = {"before": 0}
        self._vigil = Vigil(self.settings.patience, stage.progress.say)
        self._acted = False

    @abstractmethod
    def act(self) -> Iterator[None]:
        """Runs once the phase "before" has held, and notes in `starts` when the others start."""

    @abstractmethod
    def judge(self, result: Result) -> list[Check]:
        """Judges what followed "before", and sums it up in the record."""

    def wait(self, until: float) -> Iterator[None]:
        while self.stage.now < until:
            yield

    def wait_for(self, done: Callable[[], object], deadline: float) -> Generator[None, None, bool]:
        while self.stage.now < deadline:
            yield
            if done():
                return True
        return False

    def phases(self, end: float) -> dict[str, Phase]:
        edges, phases = [*self.starts.values(), math.ceil(end)], {}
        for name, start, stop in zip(self.starts, edges, edges[1:], strict=False):
            if start < (stop := min(stop, edges[-1])):
                cpu = self.stage.nodes.busiest(self.stage.origin + start, self.stage.origin + stop)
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
        deadline = (
            self.lead_in[1] - 2 if self.lead_in else self.duration + self.settings.timeout + 2
        )
        while self.ledger.answered_until < self.duration and self.stage.now < deadline:
            yield
        before = self.ledger.between(0, self.duration)
        is_whole = self.ledger.answered_until >= self.duration
        if is_whole and drills.holds(before, self.settings.limits, at_best=True):
            del self.starts["stopping"]
            self._acted = True
            yield from self.act()
        self.stage.workers.finish(math.ceil(self.stage.now + 0.5))

    def run(self) -> Result:
        stage, settings, script = self.stage, self.settings, self._whole()
        next_look, started_at = None, timestamp()
        observer, profile = stage.workers.observer, Profile()

        def watch(elapsed: float, ledger: Ledger) -> None:
            nonlocal next_look
            if next_look is None:
                stage.begin(stage.origin + stage.now - elapsed + settings.warmup)
                self.ledger, next_look = ledger, -settings.warmup
            show(elapsed, ledger)
            observer.record_from(settings.warmup - elapsed, profile)
            stage.nodes.poll()
            if stage.now >= next_look:
                next_look = stage.now + _LOOK_INTERVAL
                if self._acted or not stage.record.replicas:
                    self._vigil.see(stage.look())
                next(script, None)

        longest = (
            2 * self.duration
            + settings.timeout
            + settings.patience
            + settings.allowance
            + _SPARE_TIME
        )
        label = f"{stage.record.kind} at {show_rate(self.rate)}"
        with stage.progress.run(label, settings.warmup, 0) as show:
            run = stage.workers.run(
                self.rate, settings.warmup, longest, watch, self.lead_in, keep_seconds=True
            )
        result = unjudged(run, settings, self.rate, started_at)
        result.warnings += observer.stop_recording()
        result.timeline = [second for second in result.timeline if second.second < run.duration]
        if cut := run.cut_short:
            stage.record.summary = "cut short"
            checks = [verdict.cut_short(cut.code, cut.message)]
        else:
            checks = self._checks(result)
        stage.record.phases = list(self.phases(run.duration).values())
        for phase in stage.record.phases[:1]:
            result.warnings += verdict.too_few(phase, result.limits, f"{phase.name}: ")
        verdict.conclude(result, checks)
        explain(result, profile, run.ledger.paths)
        if result.has_reason("lost"):  # the drill itself is the cause, and has its own advice
            result.diagnosis = None
        return result

    def _checks(self, result: Result) -> list[Check]:
        checks = self.judge_phase(result, "before")
        if self._acted:
            checks += self.judge(result)
        else:
            self.stage.record.summary = "nothing was done"
            message = "the limits did not hold before the drill acted, so it did not act"
            failed = any(check.verdict == "fail" for check in checks)
            checks.insert(0, Check("unwell", "before", verdict.answer(False, not failed), message))
        own = [check for check in checks if check.code not in drills.NOT_THE_GENERATORS]
        return [*verdict.generator_doubts(result, own), *checks]
