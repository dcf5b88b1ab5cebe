"""All that a worker's requests share. Its `Server` makes one, before the app is imported."""

from math import inf
from typing import TYPE_CHECKING, Any

from headroom_runtime.admission.limits import Limits
from headroom_runtime.admission.loop_queue import LoopQueue
from headroom_runtime.admission.policy.allowance import Allowance
from headroom_runtime.admission.policy.shedder import shared_clock
from headroom_runtime.rundir import RunDir
from headroom_runtime.telemetry.costs.accounts import Ledger
from headroom_runtime.telemetry.metrics.requests import Metrics
from headroom_runtime.worker.proxy.attempts import Attempts

if TYPE_CHECKING:  # it imports OpenTelemetry
    from headroom_runtime.telemetry.traces.requests import RequestSpans

# A request this old shows that the worker is behind. From then on requests start in order, a few
# on each turn of the loop. Started all at once, they would hold up replies, timers and probes.
BEHIND_AFTER = 0.05


class State:
    def __init__(self, run: RunDir, pool_class: Any) -> None:
        """`pool_class` is the kind of pool in which this worker's requests can wait."""
        self.run, self.plan = run, run.plan()
        self.max_queue_time = self.plan.max_queue_time or inf
        Allowance.longest = self.plan.longest_wait  # for the app's pools too
        self.behind_after = min(BEHIND_AFTER, self.max_queue_time)
        self.limits = Limits(self.plan.max_in_flight)
        self.queue = LoopQueue[Any](self.max_queue_time, shared_clock(), self.limits.counts)
        self.bodies = pool_class("bodies", self.plan.max_body_memory, self.max_queue_time)
        self.attempts = Attempts(run.attempts)
        self.start_measuring()
        self.spans: RequestSpans | None = None  # once the app has started, if traces are on
        self.longest_answers: dict[tuple[str, str], float] = {}  # among each route's event streams
        self.is_draining = False
        self.is_forked_child = False  # the app has forked, and this process is the copy

    def start_measuring(self) -> None:
        """Under PRELOAD the master makes the state, and each worker calls this again."""
        self.metrics, self.ledger = Metrics(self.plan.slo_latency), Ledger()
