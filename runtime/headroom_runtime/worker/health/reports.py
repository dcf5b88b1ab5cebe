"""What a worker tells others of its queues: the metrics, `serve`, and the log if it is stuck."""

import json
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from time import monotonic

from headroom_runtime.admission.pools import Handler, all_pools
from headroom_runtime.admission.siblings import share_overload
from headroom_runtime.telemetry.metrics import files as names
from headroom_runtime.worker.health.stuck import StuckWatch
from headroom_runtime.worker.state import State

log = logging.getLogger("worker")

Stacks = Callable[[list[Handler]], Iterable[tuple[Handler, str]]]
MOST_STACKS = 5
BLAME_FOR = 10.0


class Reports:
    def __init__(self, state: State, stacks: Stacks) -> None:
        self.state, self.stacks = state, stacks
        self.watch = StuckWatch(state.limits, state.plan.stuck_after)
        self.pipe = os.open(state.run.error_pipe, os.O_RDWR | os.O_NONBLOCK)
        self.stuck: str | None = None  # why this worker should be replaced
        self.next_review = 0.0
        self.streaming: set[Handler] = set()
        # Whatever ended just before a beat is a fair sample of what has been using the loop.
        self.on_the_loop: deque[tuple[str, str]] = deque(maxlen=20)
        self.blocker, self.blocked_at = ("", ""), -inf
        # The first refusal empties a queue, before `serve` asks how long it was.
        self.queue_lengths: deque[int] = deque(maxlen=10)

    def beat(self) -> None:
        state, pools = self.state, all_pools()
        state.queue.beat()
        state.limits.beat()
        share_overload(state.limits, state.queue)
        self.queue_lengths.append(len(state.queue.waiting) + sum(pool.waiting() for pool in pools))
        if state.queue.waiting and state.metrics.last_observed:
            self.on_the_loop.append(state.metrics.last_observed)
        if any(pool.unreported for pool in pools) or state.run.shedding.exists():
            self._tell_serve()
        state.metrics.set_gauge(names.BODY_BYTES, state.bodies.queue.held)
        if (now := monotonic()) > self.next_review:
            self.next_review = now + 1
            self._review(now)

    def blame(self, handler: Handler | None) -> None:
        """For blocking the loop. By their numbers, the requests that it holds up would be named."""
        if handler:
            self.blocker, self.blocked_at = handler.name(), monotonic()

    def _review(self, now: float) -> None:
        state = self.state
        state.limits.publish()  # over anything that a predecessor wrote
        streaming = {each for each in state.limits.running if each.stage == "streaming"}
        state.metrics.set_gauge(names.STREAMS, len(streaming & self.streaming))
        self.streaming = streaming
        if self.on_the_loop and not state.queue.must_join:
            self.on_the_loop.popleft()
        was_stuck, self.stuck = self.stuck, None
        if found := self.watch.look(now):
            limit, overdue = found
            self.stuck = f"{limit} is full, and {len(overdue)} of its handlers do not end"
            if not was_stuck:
                self._log_stacks(overdue)

    def _log_stacks(self, overdue: list[Handler]) -> None:
        places = Counter((" ".join(each.name()), stack) for each, stack in self.stacks(overdue))
        for (route, stack), count in places.most_common(MOST_STACKS):
            message = "%d handlers of %s are stuck here, and no client waits for them"
            log.error(message, count, route, extra={"stack": stack})

    def _tell_serve(self) -> None:
        state = self.state
        busy = Counter(each.name() for each in state.limits.running if each.stage != "streaming")
        if state.queue.must_join:
            busy = Counter(self.on_the_loop) or busy
        if monotonic() - self.blocked_at < BLAME_FOR:
            busy = Counter({self.blocker: max(*self.queue_lengths, busy.total())})
        unreported = {pool: pool.unreported for pool in all_pools()}  # threads go on counting
        refused = Counter[str]()
        for pool, count in unreported.items():
            refused[pool.reason] += count
        report = {
            "pid": os.getpid(),
            "refused": +refused,
            "queued": max(self.queue_lengths),
            "in_flight": max(int(state.metrics.in_flight[0]), *self.queue_lengths),
            # Short enough for the pipe to take it whole.
            "busy": {" ".join(name)[:100]: count for name, count in busy.most_common(3)},
        }
        with suppress(BlockingIOError):
            os.write(self.pipe, f"{json.dumps(report)}\n".encode())
            for pool, count in unreported.items():
                pool.unreported -= count
