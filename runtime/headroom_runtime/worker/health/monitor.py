"""All that watches a worker once its app has started, driven by one beat."""

import logging
from collections.abc import Iterable
from time import time
from typing import Any

from headroom_runtime.admission.pools import Pool
from headroom_runtime.telemetry.libraries import Libraries
from headroom_runtime.telemetry.profiles.profiler import Profiler, Work
from headroom_runtime.worker.app.hazards.watch import HazardWatch
from headroom_runtime.worker.health.recycling import Recycler
from headroom_runtime.worker.health.reports import Reports, Stacks
from headroom_runtime.worker.state import State

log = logging.getLogger("worker")

LAST_SECONDS = 2.0  # before a request's timeout, in which it is watched for a hang-up
LINGERING_AFTER = 1.0


class Monitor:
    def __init__(self, state: State, worker: Any, stacks: Stacks, work: Work) -> None:
        self.state, self.reports, plan = state, Reports(state, stacks), state.plan
        is_first = worker.slot == 0  # one line in the log is enough
        self.flush_traces: Any = None
        self.libraries = Libraries(None) if plan.measures_costs else None
        if plan.traces:
            self._start_traces(is_first)
        self.hazards = HazardWatch(plan, worker.slot, worker.generation.path)
        self._look_at_imports()
        limits = plan.max_worker_memory, worker.max_requests
        self.recycler = Recycler(worker.generation, worker.slot, *limits)
        self.profiler = None
        if plan.measures_costs:
            memory = self.recycler.memory
            self.profiler = Profiler(state.ledger, state.run.askers, plan, memory, work)

    def _start_traces(self, is_first: bool) -> None:
        from headroom_runtime.telemetry.traces import calls, provider, requests

        if ours := provider.start(self.state.plan.name):
            self.flush_traces = lambda: provider.flush(ours)
            self.libraries = Libraries(calls.spans_for)
        if ours and not requests.is_done_by_the_app():
            self.state.run.app_traces.unlink(missing_ok=True)
            self.state.spans = requests.RequestSpans()
        else:
            self.state.run.app_traces.touch()
            if is_first:
                log.info("the app sets up OpenTelemetry itself, so requests get only its spans")

    def _look_at_imports(self) -> None:
        self.hazards.look()
        if self.libraries:
            self.libraries.wrap_imported()

    def beat(self) -> None:
        self.reports.beat()
        self._look_at_imports()
        bodies = self.state.bodies
        if bodies.queue.queueing and self.recycler.memory() < self.state.plan.ample_memory:
            _discount_lingering_bodies(bodies)
        if self.profiler and self.profiler.beat():  # twice a second, if metrics are on
            self.state.metrics.observe_worker(self.profiler.cpu, self.recycler.memory())
            _count_before_timeout(self.state.limits.running)

    def stop(self) -> None:
        if self.profiler:
            self.profiler.stop()
        if self.flush_traces:
            self.flush_traces()


def _discount_lingering_bodies(bodies: Pool) -> None:
    """What they take is in the worker's memory by now, and their handlers may go on for long."""
    admitted_by = bodies.queue.clock() - LINGERING_AFTER
    requests: list[Any] = bodies.holders()
    for request in requests:
        if request.stage != "working" or request.body_ticket.since < admitted_by:
            request.leave_bodies()


def _count_before_timeout(requests: Iterable[Any]) -> None:
    """Once a request's timeout has passed, a hang-up would be mistaken for it."""
    now = time()
    for request in requests:
        is_due = 0 < request.time_to_timeout(now) < LAST_SECONDS
        if is_due and request.must_be_counted and not (request.is_whole or request.has_client()):
            request.count_abandoned(now)
