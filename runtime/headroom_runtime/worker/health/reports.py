"""What a worker tells others of its queues: the metrics, `serve`, and the log if it is stuck."""

import json
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

from headroom_runtime.admission.handlers import Handlers
from headroom_runtime.admission.loop_queue import Door
from headroom_runtime.admission.pools import Handler, Pool, all_pools, unreported
from headroom_runtime.rundir import RunDir
from headroom_runtime.telemetry.metrics import files as names
from headroom_runtime.telemetry.metrics import requests
from headroom_runtime.worker.health.stuck import StuckWatch

log = logging.getLogger("worker")

MOST_STACKS = 5


class Reports:
    def __init__(
        self,
        run: RunDir,
        handlers: Handlers,
        door: Door[Any],
        bodies: Pool,
        stacks: Callable[[list[Handler]], Iterable[tuple[Handler, str]]],
    ) -> None:
        self.handlers, self.door, self.bodies, self.stacks = handlers, door, bodies, stacks
        self.shedding, self.watch = run.shedding, StuckWatch(handlers, run.plan().stuck_after)
        self.pipe = os.open(run.error_pipe, os.O_RDWR | os.O_NONBLOCK)
        self.stuck: str | None = None  # why this worker should be replaced
        self.next_review = 0.0
        self.streaming: set[Handler] = set()
        # Whatever ended just before a beat is a fair sample of what has been using the loop.
        self.on_the_loop: deque[tuple[str, str]] = deque(maxlen=20)
        # The first refusal empties a queue, before `serve` asks how long it was.
        self.queue_lengths: deque[int] = deque(maxlen=10)

    def beat(self) -> None:
        self.door.beat()
        self.handlers.beat()
        in_pools = sum(pool.waiting() for pool in all_pools())
        self.queue_lengths.append(len(self.door.waiting) + in_pools)
        if self.door.waiting and requests.last_observed:
            self.on_the_loop.append(requests.last_observed)
        if any(unreported.values()) or self.shedding.exists():
            self._tell_serve()
        requests.set_gauge(names.BODY_BYTES, self.bodies.line.held)
        if (now := monotonic()) > self.next_review:
            self.next_review = now + 1
            self._review(now)

    def _review(self, now: float) -> None:
        self.handlers.publish()  # over anything that a predecessor wrote
        streaming = {each for each in self.handlers.running.values() if each.stage() == "streaming"}
        requests.set_gauge(names.STREAMS, len(streaming & self.streaming))
        self.streaming = streaming
        if self.on_the_loop and not self.door.is_shut:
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
        running = self.handlers.running.values()
        busy = Counter(each.name() for each in running if each.stage() != "streaming")
        if self.door.is_shut:
            busy = Counter(self.on_the_loop) or busy
        refused = +Counter(dict(unreported))  # a copy, as threads go on counting
        report = {
            "pid": os.getpid(),
            "refused": refused,
            "queued": max(self.queue_lengths),
            "in_flight": max(int(requests.in_flight[0]), *self.queue_lengths),
            # Short enough for the pipe to take it whole.
            "busy": {" ".join(name)[:100]: count for name, count in busy.most_common(3)},
        }
        with suppress(BlockingIOError):
            os.write(self.pipe, f"{json.dumps(report)}\n".encode())
            unreported.subtract(refused)
