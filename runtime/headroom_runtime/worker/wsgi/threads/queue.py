"""Requests wait unread: in the loop's queue for the GIL, and then in the pool's for a thread."""

import logging
import re
from collections import deque
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import count
from math import ceil, inf
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from time import monotonic, process_time, thread_time, time
from typing import Any

from headroom_runtime.admission.loop_queue import BEAT, QUIET_AFTER
from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Pool
from headroom_runtime.worker.request import METHODS
from headroom_runtime.worker.state import BEHIND_AFTER, State
from headroom_runtime.worker.wsgi.threads.exchange import ThreadExchange
from headroom_runtime.worker.wsgi.threads.route_guesser import RouteGuesser

REQUEST_LINE = re.compile(rb"(\S*) ?([^ ?]*)")
TOKEN = re.compile(rb"\r\nX-Request-ID: (\S+)\r\n(?:X-Request-Token: (\S+))?")
WORK_IN_A_TURN, MOST_IN_A_TURN, SETTLE_EVERY = 0.01, 32, 0.02
Job = tuple[ThreadExchange, Ticket, SimpleQueue[None]]
Inbox = SimpleQueue[Job | None]


class ThreadPool(Pool):
    def __init__(self, state: State, lock: Lock, routes: RouteGuesser) -> None:
        super().__init__("threads", state.plan.app_threads, state.max_queue_time)
        self.state, self.worker_lock, self.routes = state, lock, routes
        self.inboxes: set[Inbox] = set()  # one for each thread
        # The last to finish works next, so that few threads open connections of their own.
        self.idle: list[Inbox] = []
        self.placed: dict[Inbox, tuple[ThreadExchange, Ticket]] = {}
        self.numbers = count(1)
        self.refused: deque[tuple[ThreadExchange, str]] = deque()
        self.batch, self.counted = 1, (0.0, 0)
        self.last_woken: SimpleQueue[None] | None = None

    def start(self) -> None:
        for _ in range(self.state.plan.app_threads):
            self._add_thread()

    def _add_thread(self) -> None:
        inbox = Inbox()
        Thread(target=self._work, args=(inbox,), name=f"request-{next(self.numbers)}").start()
        self.inboxes.add(inbox)
        self.idle.append(inbox)

    def stop(self) -> None:
        for inbox in list(self.inboxes):
            inbox.put(None)

    def holders(self) -> list[object]:
        return [request for request, _ticket in self.placed.values()]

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
        loop_queue = self.state.queue
        loop_queue.turn()
        left = loop_queue.pacer.batch(self.batch)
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
        # While the GIL is short, more threads would only compete for it.
        loop_queue = self.state.queue
        if self.queue.queueing and loop_queue.clock() - loop_queue.pacer.long_turn_at > QUIET_AFTER:
            with suppress(RuntimeError):  # no more threads can be started
                self._replace_streams()

    def _replace_streams(self) -> None:
        """A stream, a WebSocket or a slow download keeps its thread, but gives up its place."""
        plan, began_by = self.state.plan, self.queue.clock() - BEAT
        most_threads = plan.app_threads + ceil(plan.max_streams / plan.workers)
        for inbox, (request, ticket) in list(self.placed.items()):
            is_stream = request.stage == "streaming" or request.is_websocket
            if is_stream and ticket.since < began_by and len(self.inboxes) < most_threads:
                self._add_thread()
                del self.placed[inbox]
                self.queue.leave(ticket)

    def _enter(self, request: ThreadExchange, is_committed: bool = False) -> None:
        line: Any = REQUEST_LINE.match(request.connection.ahead)
        method, path = line[1].decode("latin-1"), line[2].decode("latin-1")
        route = self.routes.guess(path.removeprefix(self.state.plan.script_name))
        ticket = Ticket(f"{method if method in METHODS else 'other'} {route}", is_committed)
        request.in_pool_since = monotonic()
        ticket.wake = partial(self._decided, request, ticket)
        self.queue.enter(ticket)

    def _decided(self, request: ThreadExchange, ticket: Ticket) -> None:
        ticket.wake = None
        if self._outcome(ticket):
            self.last_woken = SimpleQueue()
            inbox = self.idle.pop()
            self.placed[inbox] = request, ticket
            inbox.put((request, ticket, self.last_woken))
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

    def _work(self, inbox: Inbox) -> None:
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
            self.state.queue.look()  # the main thread may wait long for the GIL, which is no stall
            with self.worker_lock:
                if not self.placed.pop(inbox, None):
                    return self.inboxes.remove(inbox)
                self.idle.append(inbox)
                self.queue.leave(ticket)
