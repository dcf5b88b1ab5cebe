"""Requests wait unread: in the loop's queue for the GIL, and then in the pool's for a thread."""

import logging
import re
from collections import deque
from contextlib import suppress
from contextvars import Context
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from time import monotonic, process_time, thread_time, time

from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Pool
from headroom_runtime.worker.state import BEHIND_AFTER, State
from headroom_runtime.worker.wsgi.threads.exchange import ThreadExchange
from headroom_runtime.worker.wsgi.threads.route_guesser import RouteGuesser

PATH = re.compile(rb"\S* ?([^ ?]*)")
TOKEN = re.compile(rb"\r\nX-Request-ID: (\S+)\r\n(?:X-Request-Token: (\S+))?")
WORK_IN_A_TURN, MOST_IN_A_TURN, SETTLE_EVERY = 0.01, 32, 0.02
Job = tuple[ThreadExchange, Ticket, SimpleQueue[None]]


class ThreadPool(Pool):
    def __init__(self, state: State, lock: Lock, routes: RouteGuesser) -> None:
        super().__init__("threads", state.plan.app_threads, state.max_queue_time)
        self.state, self.worker_lock, self.routes = state, lock, routes
        self.inboxes = [SimpleQueue[Job | None]() for _ in range(state.plan.app_threads)]
        # The last to finish works next, so that few threads open connections of their own.
        self.idle = self.inboxes[::-1]
        self.refused: deque[tuple[ThreadExchange, str]] = deque()
        self.batch, self.counted = 1, (0.0, 0)
        self.last_woken: SimpleQueue[None] | None = None

    def start(self) -> None:
        for number, inbox in enumerate(self.inboxes, 1):
            Thread(target=self._work, args=(inbox,), name=f"request-{number}").start()

    def stop(self) -> None:
        for inbox in self.inboxes:
            inbox.put(None)

    def holders(self) -> list[object]:
        return list(self.state.limits.running)

    def join(self, request: ThreadExchange) -> None:
        with self.worker_lock:
            self.state.queue.join(request, request.hold_unread(request.connection.ahead))

    def turn(self) -> float:
        """Call from the main thread. Gives the seconds until it is needed again."""
        with self.worker_lock:
            self.last_woken = None
            pause = self._admit() if self.state.queue.waiting else None
            if self.queue.queueing:
                self.queue.settle()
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
        loop_queue, left = self.state.queue, self.batch
        loop_queue.turn()
        while left and (decided := loop_queue.next()):
            request, may_start = decided
            left -= may_start
            self._enter(request) if may_start else self.refused.append((request, "queue"))
        return loop_queue.pause()

    def beat(self) -> None:
        """As many may start in a turn as take a few milliseconds, by what they have cost lately."""
        (last_cpu, last_ended), ended = self.counted, self.state.limits.counts()[1]
        self.counted = process_time() - thread_time(), ended
        cost = (self.counted[0] - last_cpu) / max(ended - last_ended, 1)
        fitting = int(WORK_IN_A_TURN / max(cost, 1e-6))
        self.batch = max(min(fitting, ended - last_ended, MOST_IN_A_TURN), 1)

    def _enter(self, request: ThreadExchange, is_committed: bool = False) -> None:
        found = PATH.match(request.connection.ahead)
        path = found[1].decode("latin-1").removeprefix(self.state.plan.script_name) if found else ""
        ticket, request.in_pool_since = Ticket(self.routes.guess(path), is_committed), monotonic()
        ticket.wake = partial(self._decided, request, ticket)
        self.queue.enter(ticket)

    def _decided(self, request: ThreadExchange, ticket: Ticket) -> None:
        ticket.wake = None
        if self._outcome(ticket):
            self.last_woken = SimpleQueue()
            self.idle.pop().put((request, ticket, self.last_woken))
        else:
            self.state.limits.unstarted += 1
            self.refused.append((request, self.reason))

    def _refuse(self, request: ThreadExchange, reason: str) -> None:
        token = TOKEN.search(request.connection.ahead)
        with self.worker_lock:
            # Its time went in a worker that died, and it cannot be said that it was not run.
            if token and self.state.attempts.has_begun(token[2] or token[1]):
                return self._enter(request, is_committed=True)
        request.release()
        request.connection.refuse(reason)

    def _work(self, inbox: SimpleQueue[Job | None]) -> None:
        while job := inbox.get():
            request, ticket, has_begun = job
            has_begun.put(None)
            request.waited_for_thread = monotonic() - request.in_pool_since
            request.may_start, request.may_have_left = True, time() - request.arrived > BEHIND_AFTER
            try:
                Context().run(request.connection.serve, request)
            except BaseException:  # the pool must not lose the thread
                logging.getLogger("worker").exception("cannot serve a request")
            del job, request  # or an idle thread would keep its last request in memory
            with self.worker_lock:
                self.idle.append(inbox)
                self.queue.leave(ticket)
