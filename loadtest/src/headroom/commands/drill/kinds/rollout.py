"""`drill rollout`: replaces every replica under load."""

import math
from collections.abc import Iterator

from headroom.analysis.drills import replicas
from headroom.commands.drill.phased import PhasedDrill
from headroom.errors import CannotRun
from headroom.options.units import show_rate
from headroom.result import Check, Result
from headroom.targets import gauges, tools
from headroom.targets.kubernetes.deployment import Deployment


class Rollout(PhasedDrill):
    def act(self) -> Iterator[None]:
        drill, target = self.drill, self.drill.target
        assert isinstance(target, Deployment)
        old = {replica.name for replica in drill.refresh()}
        self.starts["during"] = self.duration
        image = self.settings.new_image
        if image and image != target.image:
            began = drill.mark(f"rolling {replicas(len(old))} to {image}")
            drill.changed_image = True
            tools.run(target.image_command(image))
        else:
            began = drill.mark(f"restarting {replicas(len(old))}")
            target.restart()

        def done() -> bool:
            # An old pod loses requests at the very end of its drain, so wait until it has gone.
            new = all(replica.ready and replica.name not in old for replica in drill.replicas)
            return new and drill.ready > 0

        if not (yield from self.wait_for(done, began + self.settings.patience)):
            why = target.obstacle() or "see `kubectl rollout status`, or raise --patience"
            raise CannotRun(f"the rollout is still going after {self.settings.patience:g} s: {why}")
        ended = drill.mark("the last old replica has gone")
        drill.record.seconds_to["roll_out"] = round(ended - began, 1)
        self.starts["after"] = math.ceil(ended)
        yield from self.wait(self.starts["after"] + self.duration - 1)

    def judge(self, result: Result) -> list[Check]:
        record, phases = self.drill.record, self.phases(result.duration_s)
        failed = result.failures - phases["before"].failures
        counts = failed and gauges.requests(self.drill.target, self.drill.replicas, gauges.FAILED)
        if counts:
            # The old pods have gone, and their counts with them.
            new = min(round(sum(counts.values())), failed)
            record.failures_by_pods = {"old": failed - new, "new": new}
        during, took = phases["during"].failures, record.seconds_to["roll_out"]
        record.summary = f"{during:,} failed in {took:g} s at {show_rate(self.rate)}"
        return [
            *self.judge_phase(result, "during", self.settings.max_lost),
            *self.judge_phase(result, "after"),
        ]
