"""What every drill works with: the load, the target, and a record of what happened when."""

import time

from headroom.analysis.drills import replicas
from headroom.load.generator import LoadGenerator
from headroom.options.settings import Settings
from headroom.result import Drill, Event, Headcount
from headroom.targets import tools
from headroom.targets.gauges import Nodes
from headroom.targets.target import TIME_TO_SCALE, Replica, ReplicaWatch, Target, exec_commands


class DrillState:
    def __init__(self, kind: str, target: Target, load: LoadGenerator, settings: Settings) -> None:
        self.target, self.load = target, load
        self.settings, self.progress = settings, load.progress
        self.record = Drill(kind, target.name)
        self.nodes = Nodes(target)
        self.replicas: list[Replica] = []
        self.origin = time.monotonic()  # of the timeline's second 0
        self.rescaled = self.changed_image = False
        self.killed: Replica | None = None
        self._count = target.count

    @property
    def now(self) -> float:
        return time.monotonic() - self.origin

    def mark(self, message: str) -> float:
        now = round(self.now, 1)
        self.record.events.append(Event(now, message))
        self.progress.say(f"{now:g} s: {message}")
        return now

    def refresh(self) -> list[Replica]:
        self.replicas = self.target.replicas()
        self.nodes.follow(self.replicas)
        counts = self.record.replicas
        if not counts or (counts[-1].ready, counts[-1].total) != (self.ready, len(self.replicas)):
            counts.append(Headcount(round(max(self.now, 0), 1), self.ready, len(self.replicas)))
        return self.replicas

    @property
    def ready(self) -> int:
        return sum(replica.ready for replica in self.replicas)

    def scale_to(self, count: int) -> None:
        """Sets the count if it differs, and waits for it."""
        if count != self._count:
            self.progress.say(f"scaling to {replicas(count)}")
            self.rescaled, self._count = True, count
            tools.run(self.target.scale_command(count), timeout=TIME_TO_SCALE)
        watch = ReplicaWatch(self.settings.patience, self.progress.say)
        watch.until_ready(self.refresh, self.target.obstacle, count)
        self.load.profiles.follow(exec_commands(self.target, self.replicas))
