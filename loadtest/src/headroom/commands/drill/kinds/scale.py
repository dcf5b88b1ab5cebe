"""`drill scale`: the capacity at each count of replicas, and the count for a target."""

import dataclasses
import math
import time

import msgspec

from headroom.analysis import drills, unmeasured, verdict
from headroom.analysis.fleet import curve
from headroom.analysis.fleet.sizing import add_limits
from headroom.commands.check import measure, probe
from headroom.commands.drill.state import DrillState
from headroom.commands.find import find_capacity
from headroom.options import interrupt
from headroom.options.settings import Settings
from headroom.options.units import show_rate, show_share
from headroom.result import Check, Note, Point, Result, Second, Sizing
from headroom.targets import gauges
from headroom.wire.tally import Ledger

_ENDINGS = (*verdict.CUT_SHORT, "no_recovery", "route_missing", "route_fails", "stopped")
_WARM_UP_ROUNDS = 6
_WARM_UP_ROUND = 5.0
_WARM_UP_RATE = 50.0


def most_replicas(settings: Settings) -> int:
    """--verify goes no further than this, which the user has agreed to."""
    return settings.replicas[-1] * (4 if settings.verify else 1)


class Scale:
    def __init__(self, drill: DrillState) -> None:
        self._drill, self._settings, self._points = drill, drill.settings, drill.record.points
        self._timeline: list[Second] = []
        self._warnings: list[Note] = []
        self._doubts: list[Check] = []
        self._latest: Result | None = None
        self._sizing: Sizing | None = None
        # By rate, for the count in hand.
        self._node_cpu: dict[float, float | None] = {}
        self._shares: dict[float, dict[str, float]] = {}

    def run(self) -> Result:
        """The figures are those of the last run that counted; the timeline has every run."""
        checks: list[Check] = []
        try:
            checks += self._measure_counts()
            if not checks:
                checks += drills.scaling(self._points, self._settings.min_efficiency)
                checks += self._doubts
                self._drill.record.curve = curve.fit(self._points)
            if all(check.verdict != "inconclusive" for check in checks):
                checks += self._size()
        except interrupt.Interrupted:
            checks.append(verdict.cut_short("interrupted", interrupt.MESSAGE))
        if not self._latest:
            raise interrupt.Interrupted("interrupted")
        self._drill.record.summary = self._summary()
        warnings = [*self._latest.warnings, *self._warnings, *drills.cautions(self._points)]
        result = msgspec.structs.replace(
            self._latest,
            checks=[],
            warnings=warnings,
            timeline=self._timeline,
            sizing=self._sizing,
            steps=[],
            capacity=None,
            limited_by=None,
            bracket=None,
        )
        verdict.conclude(result, checks)
        return result

    def _measure_counts(self) -> list[Check]:
        """Returns what ended it early."""
        drill, points = self._drill, self._points
        unsized = dataclasses.replace(self._settings, target=None)
        for count in self._settings.replicas:
            drill.scale_to(count)
            self._warm_up(self._guess(count) or self._settings.rate)
            drill.mark(f"measuring {drills.replicas(count)}")
            before = {replica.name for replica in drill.replicas}
            self._node_cpu, self._shares = {}, {}
            found = find_capacity(drill.load, unsized, self._try_rate, self._guess(count))
            self._latest = found
            # The drill itself judges a node that is busy, since its own replicas make it so.
            gaps = [c for c in found.checks if unmeasured.is_gap(c) and c.code != "busy_machine"]
            if endings := gaps + [check for check in found.checks if check.code in _ENDINGS]:
                return endings
            name = drills.replicas(count)
            self._doubts += [
                msgspec.structs.replace(c, name=name, message=f"{name}: {c.message}")
                for c in found.checks
                if c.code == "unsteady" or (c.code == "out_of_steps" and found.limited_by)
            ]
            points.append(self._point(count, found))
            points[-1].efficiency = drills.efficiency(points[-1], points[0])
            if {replica.name for replica in drill.refresh() if replica.ready} != before:
                message = f"the set of ready replicas changed while {count} were being measured"
                self._warnings.append(Note("replicas_changed", message))
            if not points[0].capacity or points[0].limited_by != "server":
                break
        return []

    def _warm_up(self, expected: float | None) -> None:
        """A new replica is ready before it is quick. Sends half the load until all of them are."""
        drill = self._drill
        rate = min((expected or 2 * _WARM_UP_RATE) / 2, self._settings.max_rate or math.inf)
        duration = max(min(self._settings.duration, _WARM_UP_ROUND), 1)
        settings = dataclasses.replace(self._settings, warmup=0.0, duration=duration, routes={})
        before = gauges.requests(drill.target, drill.replicas) or {}
        for _ in range(_WARM_UP_ROUNDS):
            run = probe(drill.load, settings, max(rate, 2), "warming up")
            if run.verdict != "pass":
                rate /= 2
                if run.has_reason(*_ENDINGS):
                    return
            elif len(before) < 2:
                return
            else:
                now = gauges.requests(drill.target, drill.replicas) or {}
                if all(count > before[name] for name, count in now.items()):
                    return

    def _guess(self, count: int) -> float | None:
        """Somewhat below what the counts so far promise."""
        if not self._points or not self._points[-1].capacity:
            return None
        last, fitted = self._points[-1], curve.fit(self._points)
        promise = fitted.at(count) if fitted else last.capacity * count / last.replicas
        return float(f"{0.9 * promise:.3g}")

    def _try_rate(self, rate: float, label: str, is_step: bool = True) -> Result:
        drill, settings = self._drill, self._settings
        replicas, start = drill.replicas, time.monotonic()
        counted = gauges.requests(drill.target, replicas) if len(replicas) > 1 else None

        def watch(elapsed: float, _: Ledger) -> None:
            nonlocal start
            start = time.monotonic() - elapsed + settings.warmup

        label = f"{drills.replicas(len(replicas))}, {label}"
        with drill.load.watched_by(watch):
            run = measure(drill.load, settings, rate, label, is_step)
        self._node_cpu[rate] = drill.nodes.busiest(start, start + run.duration_s)
        shift = round(start - drill.origin)
        self._timeline += [
            msgspec.structs.replace(second, second=second.second + shift)
            for second in run.timeline
            if second.second >= 0
        ]
        if counted and run.verdict == "pass":
            now = gauges.requests(drill.target, replicas) or counted
            ran = {name: max(now[name] - counted[name], 0) for name in counted}
            if total := sum(ran.values()):
                self._shares[rate] = {name: round(n / total, 4) for name, n in ran.items()}
        return run

    def _point(self, count: int, found: Result) -> Point:
        capacity, above = found.bracket or (0.0, None)
        node_cpu = self._node_cpu.get(above or capacity)
        limited_by = "node" if above and drills.is_full(node_cpu) else found.limited_by
        shares = self._shares.get(capacity, {})
        return Point(count, capacity, limited_by, None, node_cpu, shares, found.steps)

    def _size(self) -> list[Check]:
        settings, fitted, last = self._settings, self._drill.record.curve, self._latest
        target = settings.target
        if not (target and fitted and last):
            return []
        self._sizing = sizing = curve.size(fitted, self._points, target, settings.utilisation)
        if not sizing:
            message = (
                f"no count holds {show_rate(target)} at {show_share(settings.utilisation)} "
                f"utilisation: the fitted curve tops out at {show_rate(curve.ceiling(fitted))}"
            )
            measured = all(point.limited_by == "server" for point in self._points)
            return [Check("out_of_reach", "target", verdict.answer(False, not measured), message)]
        first = self._points[0]
        add_limits(sizing, first.capacity / first.replicas, first.steps, last)
        return self._verify(target, sizing.replicas) if settings.verify else []

    def _verify(self, target: float, count: int) -> list[Check]:
        name = f"{show_rate(target)} on {drills.replicas(count)}"
        if count > (most := most_replicas(self._settings)):
            message = f"{name} was not checked: this drill may start at most {most}"
            return [Check("unverified", name, "inconclusive", message)]
        self._drill.scale_to(count)
        self._warm_up(target)
        self._drill.mark(f"checking {name}")
        self._latest = run = self._try_rate(target, show_rate(target), is_step=False)
        return [
            Check(c.code, f"{name}: {c.name}", c.verdict, f"{name}: {c.message}", c.remedy)
            for c in drills.excuse(run.checks, self._node_cpu[target], run.errors)
        ]

    def _summary(self) -> str:
        if not self._points:
            return "no count was measured"
        last = self._points[-1]
        summary = f"{show_rate(last.capacity)} on {drills.replicas(last.replicas)}"
        if len(self._points) > 1:
            summary += f", {show_share(last.efficiency or 0)} of linear"
        return summary
