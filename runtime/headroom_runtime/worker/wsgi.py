"""Goes round any WSGI app: probes, queue limit, client address, request id and metrics."""

import logging
import re
import socket
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from time import monotonic, time
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from gevent import get_hub, getcurrent, sleep
from gevent.hub import Waiter
from gunicorn.http.wsgi import FileWrapper

from headroom_runtime.admission import pools
from headroom_runtime.admission.door import Door
from headroom_runtime.admission.handlers import LARGE_BODY, Handlers
from headroom_runtime.admission.line import Ticket
from headroom_runtime.admission.pools import BlockingPool, Handler
from headroom_runtime.diagnosis import greenlets
from headroom_runtime.diagnosis.accounts import Account
from headroom_runtime.diagnosis.budget import budget
from headroom_runtime.logs import request_id
from headroom_runtime.worker import attempts, forks, metrics
from headroom_runtime.worker.base import PLAN
from headroom_runtime.worker.protocol import (
    BEHIND_AFTER,
    PROBES,
    QUEUED,
    READ_ONLY,
    error_headers,
    probe_headers,
    public_address,
)

log = logging.getLogger("worker")
REQUEST_START = re.compile(rb"\r\nX-Request-Start: t=(\d+\.\d+)\r\n")
PROBE_LINES = tuple(f"{method} {path} ".encode() for method in READ_ONLY for path in PROBES)
handlers = Handlers(PLAN.max_in_flight)
bodies = BlockingPool("bodies", PLAN.max_body_memory, PLAN.max_queue_time or float("inf"))
if PLAN.max_queue_time:
    pools.current_handler = lambda: handlers.running.get(getcurrent())


def _ignore(_: object) -> None:
    pass


def _has_hung_up(environ: WSGIEnvironment) -> bool:
    try:  # the socket beneath gevent's, which would wait
        return not environ["gunicorn.socket"]._sock.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


class Queue:
    """Waits at the door. Requests start for a few milliseconds on each turn of the loop."""

    def __init__(self, limit: float = float("inf")) -> None:
        self.door = Door[Callable[[bool], object]](limit, monotonic, handlers.counts)
        self.loop = get_hub().loop
        self.next_turn = self.loop.idle(priority=self.loop.MAXPRI)

    def wait(self, waited: float = 0) -> bool:
        """Whether the request may start."""
        self.join((waiter := Waiter()).switch, waited)
        return bool(waiter.get())

    def join(self, resume: Callable[[bool], object], waited: float) -> None:
        if not self.door.waiting:
            self.next_turn.start(self._admit)
        self.door.join(resume, waited)

    def _admit(self) -> None:
        self.next_turn.stop()
        self.door.turn()
        until = time() + 0.005
        for resume, may_start in iter(self.door.next, None):
            resume(may_start)  # returns when that request ends or waits
            if time() > until:
                break
        if pause := self.door.pause():
            self.loop.timer(pause).start(self._admit, update=True)
        elif pause is not None:
            self.next_turn.start(self._admit)


class Wrapper:
    def __init__(self, app: WSGIApplication, max_queue_time: float) -> None:
        self.app, self.max_queue_time = app, max_queue_time or float("inf")
        self.patience = min(BEHIND_AFTER, self.max_queue_time)
        self.queue = Queue(self.max_queue_time)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if probe := PROBES.get(environ["PATH_INFO"]):
            start_response("200 OK", probe_headers(probe))
            return [probe]

        request_id.set(environ["HTTP_X_REQUEST_ID"])
        environ["REMOTE_ADDR"] = environ["HTTP_X_FORWARDED_FOR"]
        server = public_address(environ["HTTP_HOST"], environ["wsgi.url_scheme"])
        environ["SERVER_NAME"], environ["SERVER_PORT"] = server
        environ["wsgi.early_hints"] = _ignore  # most nginx versions take a 103 for the reply
        arrived = float(environ["HTTP_X_REQUEST_START"][2:])
        metrics.in_flight[0] += 1
        may_start = is_quiet = True
        if QUEUED in environ:
            may_start, is_quiet = environ.pop(QUEUED)
        elif self.queue.door.is_shut or time() - arrived > self.patience:
            may_start, is_quiet = self.queue.wait(time() - arrived), False
        may_be_unwanted = not is_quiet and may_start and environ["REQUEST_METHOD"] in READ_ONLY
        if may_be_unwanted and _has_hung_up(environ):
            handlers.unstarted += 1
            return _refuse("503 Service Unavailable", start_response)
        token = environ.pop("HTTP_X_REQUEST_TOKEN", None) or environ["HTTP_X_REQUEST_ID"]
        cell, is_repeat = attempts.begin(token.encode())
        if is_repeat:  # its time went in the worker that died, not in a queue
            if attempts.is_spent(cell, environ["REQUEST_METHOD"], environ["PATH_INFO"]):
                return _refuse("502 Bad Gateway", start_response, cell)
            for pause in attempts.begin_again(cell):
                sleep(pause)
        elif not may_start:
            return _refuse("503 Service Unavailable", start_response, cell, "queue")
        exchange = Exchange(environ, start_response, arrived, cell)
        is_plain = "CONTENT_LENGTH" not in environ and "HTTP_X_REQUEST_LIMIT" not in environ
        if (is_plain and handlers.begin(getcurrent(), exchange)) or exchange.take_places():
            return exchange.run(self.app)
        handlers.unstarted += 1
        why = "" if is_repeat else exchange.refusal  # a second run cannot say that it was not run
        return _refuse("503 Service Unavailable", start_response, cell, why)

    def queue_unread(self, data: bytes, resume: Callable[[bool], object]) -> bool:
        """Have a request wait as its first bytes, which costs far less than a greenlet does."""
        if not (started := REQUEST_START.search(data)) or data.startswith(PROBE_LINES):
            return False

        def leave(may_start: bool) -> None:
            metrics.in_flight[0] -= 1
            resume(may_start)

        metrics.in_flight[0] += 1
        self.queue.join(leave, time() - float(started[1]))
        return True


def stacks_of(stuck: list[Handler]) -> Iterator[tuple[Handler, str]]:
    for greenlet, handler in handlers.running.items():
        if handler in stuck:
            yield handler, "".join(traceback.format_stack(greenlet.gr_frame))


def _refuse(
    status: str, start_response: StartResponse, cell: int | None = None, why: str = ""
) -> list[bytes]:
    if cell is not None:
        attempts.end(cell)
    metrics.in_flight[0] -= 1
    start_response(status, error_headers(int(status[:3]), why))
    return []


class Exchange(Handler):
    """One request. It stands in for the app's body, to learn when the reply has ended."""

    route = metrics.UNMATCHED
    status = "500"
    close_body: Callable[[], None] | None = None
    account: Account | None = None
    body_place: Ticket | None = None
    reached = "working"

    def __init__(
        self,
        environ: WSGIEnvironment,
        respond: StartResponse,
        arrived: float,
        cell: int | None = None,
    ) -> None:
        self.environ, self.respond, self.arrived, self.cell = environ, respond, arrived, cell
        self.method = environ["REQUEST_METHOD"]  # the app may change its environ

    def take_places(self) -> bool:
        """If it cannot, `refusal` names the limit."""
        if int(size := self.environ.get("CONTENT_LENGTH") or "0") >= LARGE_BODY:
            place = self.body_place = Ticket(str(len(size)), holder=self, size=int(size))
            self.refusal = "" if bodies.enter(place) or bodies.wait(place) else "bodies"
        if not self.refusal:
            limit = self.environ.pop("HTTP_X_REQUEST_LIMIT", "").encode()
            for pause in handlers.begin_in_turn(getcurrent(), self, limit):
                sleep(pause)
        if self.refusal and self.body_place:
            bodies.leave(self.body_place)
        return not self.refusal

    def stage(self) -> str:
        return self.reached

    def has_client(self) -> bool:
        return not _has_hung_up(self.environ)

    def run(self, app: WSGIApplication) -> Iterable[bytes]:
        if budget.random() < budget.gate and (
            weight := budget.weigh(self.method, self.environ["PATH_INFO"].encode())
        ):
            self.account = greenlets.begin(self.name, weight, time() - self.arrived)
        try:
            body = self.body = app(self.environ, self.start_response)
        except BaseException:
            self.status = "500"
            self.close()
            raise
        if forks.in_child:
            forks.end_child(None)
        self.close_body = getattr(body, "close", None)
        if type(body) is FileWrapper:  # the server reads a file only as far as the reply needs
            body.close = self.close  # type: ignore[attr-defined]
            return body
        return self

    def start_response(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None
    ) -> Callable[[bytes], object]:
        self.status, self.reached = status[:3], "streaming"
        # Flask forgets the request before it returns, so the route is read here.
        if rule := getattr(self.environ.get("werkzeug.request"), "url_rule", None):
            self.route = self.environ["SCRIPT_NAME"] + rule.rule
        for name, _ in headers:
            if name.lower() in ("content-length", "x-accel-buffering"):
                return self.respond(status, headers, exc_info)
        # A reply of unknown length is a stream, which nginx must not hold back.
        return self.respond(status, [*headers, ("X-Accel-Buffering", "no")], exc_info)

    def name(self) -> tuple[str, str]:
        """The sampler asks while the request runs, too."""
        rule = getattr(self.environ.get("werkzeug.request"), "url_rule", None)
        route = self.environ["SCRIPT_NAME"] + rule.rule if rule else self.route
        return metrics.known_method(self.method), route

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.body)

    def close(self) -> None:
        seconds, self.reached = time() - self.arrived, "replied"
        try:
            if self.close_body:
                self.close_body()
        except BaseException as error:
            if forks.in_child:
                forks.end_child(error)
            log.exception("the app raised an exception after its reply")
        if forks.in_child:
            forks.end_child(sys.exception())
        if self.cell is not None:
            attempts.end(self.cell)
        handlers.end(getcurrent())
        if self.body_place:
            bodies.leave(self.body_place)
            self.body_place = None
        metrics.in_flight[0] -= 1
        metrics.observe(self.method, self.route, self.status, seconds)
        if self.account:
            greenlets.end(self.account)
            metrics.observe_cost(self.account)
