"""`drill rollout`: replaces every replica under load."""

import math
from collections.abc import Iterator

from headroom.analysis.drills import replicas
from headroom.commands.drill.phased import Script
from headroom.errors import CannotRun
from headroom.options.units import show_rate
from headroom.result import Check, Result
from headroom.targets import gauges, tools
from headroom.targets.kubernetes.deployment import Deployment


class Rollout(Script):
    def act(self) -> Iterator[None]:
        stage, target = self.stage, self.stage.target
        assert isinstance(target, Deployment)
        old = {replica.name for replica in stage.look()}
        self.starts["during"] = self.duration
        if (image := self.settings.new_image) and image != target.image:
            began = stage.mark(f"rolling {replicas(len(old))} to {image}")
            stage.changed_image = True
            tools.run(target.image_command(image))
        else:
            began = stage.mark(f"restarting {replicas(len(old))}")
            target.restart()

        def done() -> bool:
            # An old pod loses requests at the very end of its drain, so wait until it has gone.
            new = all(replica.ready and replica.name not in old for replica in stage.replicas)
            return new and stage.ready > 0

        if not (yield from self.wait_for(done, began + self.settings.patience)):
            why = target.obstacle() or "see `kubectl rollout status`, or raise --patience"
            raise CannotRun(f"the rollout is still going after {self.settings.patience:g} s: {why}")
        ended = stage.mark("the last old replica has gone")
        stage.record.seconds_to["roll_out"] = round(ended - began, 1)
        self.starts["after"] = math.ceil(ended)
        yield from self.wait(self.starts["after"] + self.duration - 1)

    def judge(self, result: Result) -> list[Check]:
        record, during = self.stage.record, self.phases(result.duration_s)["during"]
        failed = result.failures - self.phases(result.duration_s)["before"].failures
        if failed and (counts := gauges.requests_failed(self.stage.target, self.stage.replicas)):
            # The old pods have gone, and their counts with them.
            new = min(round(sum(counts.values())), failed)
            record.failures_by_pods = {"old": failed - new, "new": new}
        record.summary = (
            f"{during.failures:,} failed in {record.seconds_to['roll_out']:g} s "
            f"at {show_rate(self.rate)}"
        )
        return [
            *self.judge_phase(result, "during", self.settings.max_lost),
            *self.judge_phase(result, "after"),
        ]
