"""Requests wait at the door for the GIL, and then in a line for a thread, as their first bytes."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic, process_time, thread_time, time

from headroom_runtime.admission.loop_queue import Door
from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Pool
from headroom_runtime.telemetry.metrics import requests
from headroom_runtime.worker.base import PLAN
from headroom_runtime.worker.proxy import attempts
from headroom_runtime.worker.proxy.protocol import BEHIND_AFTER
from headroom_runtime.worker.wsgi.exchange import REQUEST_START, handlers
from headroom_runtime.worker.wsgi.threads.exchange import lanes, lock, waited_for_thread

PATH = re.compile(rb"\S* ?([^ ?]*)")
TOKEN = re.compile(rb"\r\nX-Request-ID: (\S+)\r\n(?:X-Request-Token: (\S+))?")
WORK_IN_A_TURN, MOST_IN_A_TURN, SETTLE_EVERY = 0.01, 32, 0.02


@dataclass(eq=False, slots=True)
class Request:
    head: bytes
    serve: Callable[[tuple[bool, bool]], None]
    refuse: Callable[[str], None]
    arrived: float = 0
    in_line_since: float = 0


Job = tuple[Request, Ticket, SimpleQueue[None]]


class ThreadQueue(Pool):
    def __init__(self) -> None:
        super().__init__("threads", PLAN.app_threads, limit := PLAN.max_queue_time or inf)
        self.door = Door[Request](limit, monotonic, handlers.counts)
        self.inboxes = [SimpleQueue[Job | None]() for _ in range(PLAN.app_threads)]
        # The last to finish works next, so that few threads open connections of their own.
        self.idle = self.inboxes[::-1]
        self.refused: deque[tuple[Request, str]] = deque()
        self.batch, self.counted = 1, (0.0, 0)
        self.last_woken: SimpleQueue[None] | None = None

    def start(self) -> None:
        for number, inbox in enumerate(self.inboxes, 1):
            Thread(target=self._work, args=(inbox,), name=f"request-{number}").start()

    def stop(self) -> None:
        for inbox in self.inboxes:
            inbox.put(None)

    def holders(self) -> list[object]:
        return list(handlers.running.values())

    def join(self, request: Request) -> None:
        now, started = time(), REQUEST_START.search(request.head)
        request.arrived = float(started[1]) if started else now
        with lock:
            requests.in_flight[0] += 1
            self.door.join(request, now - request.arrived)

    def turn(self) -> float:
        """Call from the main thread. Gives the seconds until it is needed again."""
        with lock:
            self.last_woken = None
            pause = self._admit() if self.door.waiting else None
            if self.line.queueing:
                self.line.settle()
                pause = SETTLE_EVERY if pause is None else pause
            woken = self.last_woken
        while self.refused:
            self._refuse(*self.refused.popleft())
        # Or every thread would be given work before any had asked for the GIL, and then all would
        # compete for it with this one, which answers the probes.
        if woken and pause == 0:
            with suppress(Empty):
                woken.get(timeout=BEHIND_AFTER)
        return inf if pause is None else pause

    def _admit(self) -> float | None:
        self.door.turn()
        left = self.batch
        while left and (decided := self.door.next()):
            request, may_start = decided
            left -= may_start
            self._enter(request) if may_start else self.refused.append((request, "queue"))
        return self.door.pause()

    def beat(self) -> None:
        """As many may start in a turn as take a few milliseconds, by what they have cost lately."""
        before, self.counted = self.counted, (process_time() - thread_time(), handlers.counts()[1])
        cost = (self.counted[0] - before[0]) / max(self.counted[1] - before[1], 1)
        fitting = int(WORK_IN_A_TURN / max(cost, 1e-6))
        self.batch = max(min(fitting, self.counted[1] - before[1], MOST_IN_A_TURN), 1)

    def _enter(self, request: Request, is_committed: bool = False) -> None:
        found = PATH.match(request.head)
        path = found[1].decode("latin-1").removeprefix(PLAN.script_name) if found else ""
        ticket, request.in_line_since = Ticket(lanes.of(path), is_committed), monotonic()
        ticket.wake = partial(self._decided, request, ticket)
        self.line.enter(ticket)

    def _decided(self, request: Request, ticket: Ticket) -> None:
        ticket.wake = None
        if self._outcome(ticket):
            self.last_woken = SimpleQueue()
            self.idle.pop().put((request, ticket, self.last_woken))
        else:
            handlers.unstarted += 1
            self.refused.append((request, self.reason))

    def _refuse(self, request: Request, reason: str) -> None:
        token = TOKEN.search(request.head)
        with lock:
            # Its time went in a worker that died, and it cannot be said that it was not run.
            if token and attempts.has_begun(token[2] or token[1]):
                return self._enter(request, is_committed=True)
            requests.in_flight[0] -= 1
        request.refuse(reason)

    def _work(self, inbox: SimpleQueue[Job | None]) -> None:
        while job := inbox.get():
            request, ticket, has_begun = job
            has_begun.put(None)
            Context().run(self._serve, request)
            with lock:
                self.idle.append(inbox)
                self.line.leave(ticket)

    def _serve(self, request: Request) -> None:
        waited_for_thread.set(monotonic() - request.in_line_since)
        with lock:
            requests.in_flight[0] -= 1  # the wrapper counts it from here
        request.serve((True, time() - request.arrived < BEHIND_AFTER))
