"""One request's way through a worker: `admit`, `begin`, the app, and `release`.

A subclass for each kind of worker reads the request, waits, calls the app and writes the reply.
"""

import logging
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from functools import partial
from math import inf
from time import time
from typing import Any

from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Handler, current_handler
from headroom_runtime.telemetry.costs.accounts import Account, LateName
from headroom_runtime.worker.app import forks
from headroom_runtime.worker.proxy.event_stream import LONGEST_ANSWER, Stream
from headroom_runtime.worker.proxy.heads import Head, error_head, own_head
from headroom_runtime.worker.proxy.protocol import LARGE_BODY, PROBES, READ_ONLY, probe_headers
from headroom_runtime.worker.state import State

log = logging.getLogger("worker")

# Labels come from fixed sets, or a scanner could add a series with every request.
METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
CLIENT_LEFT = 499  # as in nginx's access log
# Something that takes time. Under asyncio, what it returns is awaited.
Step = Callable[[], Any]


class Request(Handler):
    # What each kind of worker supplies.
    read_forwarded: Callable[[], None]  # notes what nginx says, and gives the app its share
    route: Callable[[], str]
    headers: Callable[[], dict[str, str]]
    header: Callable[[str], str]
    lone_traceparent: Callable[[], str | None]  # None if there is baggage or a tracestate too
    wait_in_loop_queue: Step  # sets `may_start`
    sleep: Callable[[float], Any]
    answer: Callable[..., Any]  # with a head, and perhaps a body, in place of the app
    keep_nginx_waiting: Callable[[], None]  # for an event stream; it never blocks
    cut: Callable[[], None]  # ends the reply so that the client sees it is incomplete
    interrupt: Callable[[], None]  # ends the handler, or else stops a drain from waiting for it
    server: Any
    state: State
    method: str
    path: str
    # What nginx says of it.
    arrived: float
    token: bytes
    body_size, route_limit = 0, ""
    # How far it has come.
    may_start: bool | None = None  # the answer of the loop's queue, if it has waited there
    is_held = is_admitted = must_be_counted = False
    head: Head | None = None
    is_head_sent = False
    status = left = 0  # the second is what remains of the reply's length
    written_at = 0.0  # when nginx was last given a part of the reply, unless that was all of it
    is_whole = False  # nginx has every byte of the reply, whatever the app does next
    ended = 0.0  # when the app's last word was, if its release comes later
    disconnected = is_interrupted = False
    late_name: LateName | None = None  # once a profile has sampled it
    is_websocket = False  # under WSGI, where the app takes the connection over
    stream: Stream | None = None
    sending: Any = nullcontext()  # an event stream has a lock, as its heartbeats are written too
    # What `release` gives back.
    attempt: int | None = None
    body_ticket: Ticket | None = None
    account: Account | None = None
    span: Any = None

    def hold(self) -> None:
        self.is_held = True
        self.state.metrics.in_flight[0] += 1

    def admit(self) -> Iterator[Step]:
        """Once its steps are done, either it `is_admitted` or it has been answered."""
        state, limits = self.state, self.state.limits
        if probe := PROBES.get(self.path):
            yield partial(self.answer, own_head(self.method, 200, *probe_headers(probe)), probe)
            return
        self.read_forwarded()
        if not self.is_held:
            self.hold()
            if state.queue.must_join or time() - self.arrived > state.behind_after:
                yield self.wait_in_loop_queue
        may_start = self.may_start
        if may_start and self.disconnected and self.method in READ_ONLY:
            limits.unstarted += 1
            yield partial(self.answer, error_head(503))
            return

        self.attempt, is_repeat = state.attempts.begin(self.token)
        if is_repeat and state.attempts.has_begun_twice(self.attempt):
            message = "%s %s was running in two workers that died, and is not run again"
            log.error(message, self.method, self.path)
            yield partial(self.answer, error_head(502))
            return
        if is_repeat:  # its time went in the worker that died, so no queue may refuse it
            for pause in state.attempts.begin_again(self.attempt):
                yield partial(self.sleep, pause)
        elif may_start is False:
            yield partial(self.answer, error_head(503, "queue"))
            return

        is_plain = self.body_size < LARGE_BODY and not self.route_limit
        refusal = "" if is_plain and limits.begin(self) else (yield from self._wait_for_room())
        if refusal:
            limits.unstarted += 1
            # A second run cannot say that the request was not run.
            yield partial(self.answer, error_head(503, "" if is_repeat else refusal))
        else:
            self.is_admitted = self.must_be_counted = True
            self.can_be_shed = state.plan.max_queue_time > 0 and not is_repeat

    def _wait_for_room(self) -> Generator[Step, None, str]:
        """Gives the limit that refuses it, if any."""
        bodies, limits, size = self.state.bodies, self.state.limits, self.body_size
        if size >= LARGE_BODY:  # bodies of like size share a lane
            ticket = self.body_ticket = Ticket(str(len(str(size))), holder=self, size=size)
            if not bodies.enter(ticket):
                yield partial(bodies.wait, ticket)
            if not ticket.is_admitted:
                return "bodies"
        for pause in limits.pauses(self.time_left()):
            if pause:
                yield partial(self.sleep, pause)
            if not (refusal := limits.try_to_begin(self, self.route_limit)):
                break
        return refusal

    def begin(self) -> None:
        """Call just before the app. A few requests get an `account`, and some a `span`."""
        current_handler.set(self)
        ledger, spans = self.state.ledger, self.state.spans
        if spans:
            parent, new_id = self.lone_traceparent(), self.token.decode()
            if parent is None or not spans.skip(new_id, parent):
                headers = self.headers()
                self.span = spans.begin(new_id, self.method, self.path, headers, self.arrived)
        if ledger.budget.random() < ledger.budget.gate:
            weight = ledger.budget.weigh(self.method, self.path.encode())
            if weight:
                self.account = Account(ledger, self.name, weight, time() - self.arrived)

    def start_reply(self, head: Head) -> None:
        self.head, self.status, self.stage = head, head.status, "streaming"
        self.left = head.length or 0
        if head.is_event_stream:
            self.sending = threading.Lock()
            self.stream = Stream(self.arrived, time())

    def unsent_head(self, head: Head, closes: bool) -> bytes:
        """Its text, the first time only."""
        if self.is_head_sent:
            return b""
        self.is_head_sent = True
        if head.is_too_large:
            self.must_be_counted = False
        return head.closing() if closes else head.text

    def count(self, ended: float) -> None:
        """Not if nginx is to write an error or cut the reply off, as `serve` counts those."""
        if self.must_be_counted and not self.state.is_forked_child:
            if self.disconnected:
                return self.count_abandoned(ended)
            self.must_be_counted = False
            if self.stream:
                ended = self._note_answer(self.stream, ended)
            self.state.metrics.observe(self.name(), self.status, ended - self.arrived)

    def _note_answer(self, stream: Stream, ended: float) -> float:
        """For an event stream that the app has finished. Gives the end of its latency."""
        longest, name, seconds = self.state.longest_answers, self.name(), ended - self.arrived
        if longest.get(name, 0) < seconds < LONGEST_ANSWER:
            longest[name] = seconds
        return stream.first_event_at or ended

    def count_abandoned(self, now: float) -> None:
        """A client that hung up is told from a 504 by how soon nginx closed the connection."""
        if self.time_to_timeout(now) > 0:
            status = self.status if self.written_at else CLIENT_LEFT  # streams end this way
            answered = (self.stream and self.stream.first_event_at) or now
            self.state.metrics.observe(self.name(), status, answered - self.arrived)
        self.must_be_counted = False

    def end_span(self) -> None:
        if self.span and self.state.spans:
            span, self.span = self.span, None
            self.state.spans.end(span, self.name(), self.status or 500)

    def release(self) -> None:
        """Call once for every request, however it has ended."""
        state, self.stage = self.state, "replied"
        if self.must_be_counted:
            self.count(self.ended or time())
        if self.attempt is not None:
            state.attempts.end(self.attempt)
        state.limits.end(self)
        if self.late_name:
            self.late_name.close()
        if self.body_ticket:
            self.leave_bodies()
        if self.account:
            state.ledger.close(self.account)
            state.metrics.observe_cost(self.account)
        if self.is_held:
            state.metrics.in_flight[0] -= 1
        if self.body_size >= LARGE_BODY and self.is_admitted:
            self.server.garbage.note(self, self.body_size)

    def leave_bodies(self) -> None:
        ticket, self.body_ticket = self.body_ticket, None
        self.state.bodies.leave(ticket)

    def end_if_forked(self, error: BaseException | None = None) -> None:
        """For a child that comes back out of the handler that forked it."""
        if self.state.is_forked_child:
            forks.end_child(error)

    def name(self) -> tuple[str, str]:
        return self.method if self.method in METHODS else "other", self.route()

    def time_left(self) -> float:
        return inf if self.is_websocket else self.arrived + self._time_for_calls() - time()

    def time_to_timeout(self, now: float) -> float:
        return (self.written_at or self.arrived) + self._time_for_calls() - now

    def _time_for_calls(self) -> float:
        plan, asks_for_stream = self.state.plan, self.header("x-request-stream")
        return plan.stream_time_for_calls if asks_for_stream else plan.time_for_calls

    def may_be_thinking(self) -> bool:
        if not (self.stream or self.header("x-request-stream")):
            return False
        since = self.stream.active_at if self.stream else self.arrived
        return time() - since < self.state.plan.stream_timeout
