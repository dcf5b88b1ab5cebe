"""`drill autoscale`: steps the load up, and lets the HorizontalPodAutoscaler act."""

import math
from collections.abc import Iterator

from headroom.analysis import drills
from headroom.commands.check import required_rate
from headroom.commands.drill.phased import PhasedDrill
from headroom.commands.drill.state import DrillState
from headroom.errors import CannotRun
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.result import Check, Event, Result
from headroom.targets.kubernetes.deployment import Deployment
from headroom.targets.kubernetes.kubectl import condition


def start_rate(settings: Settings) -> float:
    rate = required_rate(settings)
    start = settings.start_rate or rate / 4
    if start >= rate:
        raise CannotRun(f"--start-rate must be below --rate, which is {show_rate(rate)}")
    return start


def most_replicas(target: Deployment) -> int:
    if not (hpa := target.autoscaler()):
        raise CannotRun(f"{target.name} has no autoscaler; deploy it with autoscaling on")
    most = int(hpa["spec"]["maxReplicas"])
    if target.count >= most:
        raise CannotRun(
            f"{target.name} already has its autoscaler's most replicas, {most}; "
            "raise maxReplicas, or wait for it to scale down"
        )
    return most


class Autoscale(PhasedDrill):
    def __init__(self, drill: DrillState) -> None:
        super().__init__(drill)
        # Late enough that a service which is unwell already is spared it.
        self._step = self.duration + self.lag + 3
        self.lead_in = (start_rate(self.settings), self._step)

    def act(self) -> Iterator[None]:
        drill, times = self.drill, self.drill.record.seconds_to
        self._count, deadline = len(drill.refresh()), self._step + self.settings.patience
        self.starts["catching up"] = self._step
        times |= {"first_new_pod": None, "first_ready_pod": None, "hold_again": None}
        yield from self.wait(self._step)
        drill.record.events.append(Event(self._step, f"the load steps to {show_rate(self.rate)}"))
        if not (yield from self.wait_for(lambda: len(drill.replicas) > self._count, deadline)):
            return
        times["first_new_pod"] = round(drill.mark("the first new pod exists") - self._step, 1)
        if not (yield from self.wait_for(lambda: drill.ready > self._count, deadline)):
            return
        ready_at = drill.mark("the first new pod is ready")
        times["first_ready_pod"] = round(ready_at - self._step, 1)
        yield from self.wait_for(lambda: self._has_held_since(ready_at), deadline)

    def _has_held_since(self, earliest: float) -> bool:
        end = math.floor(self.drill.now) - self.lag
        figures = self.ledger.between(end - self.duration, end)
        # A request that still waits for its reply is in no figure yet.
        answered = self.ledger.answered_until >= end
        held = answered and drills.holds(figures, self.settings.limits)
        return held and end - self.duration >= earliest

    def judge(self, result: Result) -> list[Check]:
        record, end = self.drill.record, math.ceil(result.duration_s)
        since = drills.holding_since(self.ledger, result.limits, self._step, end, self.duration)
        self.starts["after"] = max(end - self.duration, self._step) if since is None else since
        record.summary = f"from {self._count} to {drills.replicas(self.drill.ready)}"
        if since is not None:
            record.seconds_to["hold_again"] = late = since - self._step
            when = f"again after {late} s" if late else "throughout"
            record.summary += f"; the limits held {when}"
            if late:
                record.events.append(Event(since, "the limits hold again"))
                record.events.sort(key=lambda event: event.second)
        after = self.judge_phase(result, "after")
        return [self._scale_up(any(check.verdict == "fail" for check in after)), *after]

    def _scale_up(self, needed: bool) -> Check:
        times, target = self.drill.record.seconds_to, self.drill.target
        if (ready := times["first_ready_pod"]) is not None:
            message = (
                f"a new pod came {times['first_new_pod']:g} s after the step, ready at {ready:g} s"
            )
            return Check("no_scale_up", "scale-up", "pass", message)
        assert isinstance(target, Deployment)
        if obstacle := target.obstacle():
            raise CannotRun(obstacle)
        message = f"no new pod was ready {self.settings.patience:g} s after the step"
        active = condition(target.autoscaler() or {}, "ScalingActive")
        if active.get("status") == "False":
            message += f"; the autoscaler says: {active.get('message')}"
            return Check("no_scale_up", "scale-up", "fail", message)
        return Check("no_scale_up", "scale-up", "fail" if needed else "inconclusive", message)
