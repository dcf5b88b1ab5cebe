"""One request to any WSGI app, on a greenlet or a thread: limits, client address and metrics."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from time import sleep, time
from typing import Any, ClassVar
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from gunicorn.http.wsgi import FileWrapper

from headroom_runtime.admission.handlers import LARGE_BODY, Handlers
from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import BlockingPool
from headroom_runtime.logs import request_id
from headroom_runtime.telemetry.costs.accounts import Account
from headroom_runtime.telemetry.costs.budget import budget
from headroom_runtime.telemetry.metrics import requests
from headroom_runtime.worker.app import django_routes, forks
from headroom_runtime.worker.base import PLAN
from headroom_runtime.worker.proxy import attempts, prefix
from headroom_runtime.worker.proxy.protocol import (
    PROBES,
    QUEUED,
    READ_ONLY,
    error_headers,
    has_hung_up,
    probe_headers,
    public_address,
)
from headroom_runtime.worker.wsgi.connection import Reply

log = logging.getLogger("worker")
REQUEST_START = re.compile(rb"\r\nX-Request-Start: t=(\d+\.\d+)\r\n")
PROBE_LINES = tuple(
    f"{method} {path}{end}".encode() for method in READ_ONLY for path in PROBES for end in " ?"
)
handlers = Handlers(PLAN.max_in_flight)
bodies = BlockingPool("bodies", PLAN.max_body_memory, PLAN.max_queue_time or float("inf"))


def _ignore(_: object) -> None:
    pass


class BaseExchange(requests.CountedHandler):
    """One request. It stands in for the app's body, to learn when the reply has ended."""

    # What runs it, and a context for any wait while it is being admitted.
    runner: ClassVar[Callable[[], object]]
    aside: ClassVar[Callable[[], AbstractContextManager[None]]] = nullcontext

    route = requests.UNMATCHED
    status = "500"
    close_body: Callable[[], None] | None = None
    account: Account | None = None
    body_place: Ticket | None = None
    reached = "working"
    token = ""  # nginx's own id for it

    def __init__(
        self, environ: WSGIEnvironment, respond: StartResponse, arrived: float, cell: int
    ) -> None:
        self.environ, self.respond, self.arrived, self.cell = environ, respond, arrived, cell
        # The app may change its environ.
        self.method, self.path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.reply: Reply = respond.__self__  # type: ignore[attr-defined]
        self.key = type(self).runner()

    def open_account(self, weight: float) -> Account:
        raise NotImplementedError

    def close_account(self, account: Account) -> None:
        raise NotImplementedError

    def take_places(self) -> bool:
        """If it cannot, `refusal` names the limit."""
        if int(size := self.environ.get("CONTENT_LENGTH") or "0") >= LARGE_BODY:
            place = self.body_place = Ticket(str(len(size)), holder=self, size=int(size))
            with type(self).aside():
                self.refusal = "" if bodies.enter(place) or bodies.wait(place) else "bodies"
        if not self.refusal:
            limit = self.environ.pop("HTTP_X_REQUEST_LIMIT", "").encode()
            for pause in handlers.begin_in_turn(self.key, self, limit):
                with type(self).aside():
                    sleep(pause)
        if self.refusal and self.body_place:
            bodies.leave(self.body_place)
        return not self.refusal

    def stage(self) -> str:
        return self.reached

    def has_client(self) -> bool:
        return not has_hung_up(self.reply.sock)

    def awaits_reply(self) -> bool:
        return not (self.reply.whole or self.reply.failed)

    def last_write(self) -> float:
        return self.reply.written_at

    def time_left(self) -> float:
        return self.arrived + PLAN.time_for_calls - time()

    def run(self, app: WSGIApplication) -> Iterable[bytes]:
        if budget.random() < budget.gate and (
            weight := budget.weigh(self.method, self.path.encode())
        ):
            self.account = self.open_account(weight)
        try:
            body = self.body = app(self.environ, self.start_response)
        except BaseException:
            self.status = "500"
            self.reply.note_failure()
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
        self.route = self._find_route()  # the framework forgets the request before it returns
        for name, _ in headers:
            if name.lower() in ("content-length", "x-accel-buffering"):
                return self.respond(status, headers, exc_info)
        # A reply of unknown length is a stream, which nginx must not hold back.
        return self.respond(status, [*headers, ("X-Accel-Buffering", "no")], exc_info)

    def name(self) -> tuple[str, str]:
        """The sampler asks while the request runs, too."""
        return requests.known_method(self.method), self._find_route()

    def _find_route(self) -> str:
        environ = self.environ
        rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
        if not (route := rule.rule if rule else django_routes.route_of(environ)):
            return self.route
        mount: str = environ["SCRIPT_NAME"]
        if not mount:
            return route
        # Where an app is mounted belongs to the label. A prefix may come from a header.
        mount = mount.removeprefix(environ.get(prefix.PREFIX_KEY, ""))
        return mount + route if self.path.startswith(mount) else route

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
        self.release(seconds)

    def release(self, seconds: float) -> None:
        attempts.end(self.cell)
        handlers.end(self.key)
        self.key = None  # a greenlet that anything refers to is not used again
        if self.body_place:
            bodies.leave(self.body_place)
            self.body_place = None
        requests.in_flight[0] -= 1
        if self.reply.whole and not self.reply.failed:
            requests.observe(self.method, self.route, self.status, seconds)
        elif self.reply.abandoned:
            self.count_abandoned()
        if self.account:
            self.close_account(self.account)
            requests.observe_cost(self.account)


class BaseWrapper:
    exchange: type[BaseExchange]
    app: WSGIApplication

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if probe := PROBES.get(environ["PATH_INFO"]):
            start_response("200 OK", probe_headers(probe))
            return [probe]

        request_id.set(environ["HTTP_X_REQUEST_ID"])
        environ["REMOTE_ADDR"] = environ["HTTP_X_FORWARDED_FOR"]
        server = public_address(environ["HTTP_HOST"], environ["wsgi.url_scheme"])
        environ["SERVER_NAME"], environ["SERVER_PORT"] = server
        environ["wsgi.early_hints"] = _ignore  # most nginx versions take a 103 for the reply
        if PLAN.script_name or "HTTP_X_FORWARDED_PREFIX" in environ:
            prefix.put_in_environ(environ, PLAN.script_name)
        exchange = self.admit(environ, start_response)
        return exchange.run(self.app) if exchange else []

    def trace(self) -> None:
        from headroom_runtime.worker.wsgi.traces import traced

        self.exchange = traced(self.exchange)

    def take_turn(self, arrived: float) -> tuple[bool, bool]:
        """For a request that has not queued: may it start, and has its socket been quiet?"""
        return True, True

    def admit(self, environ: WSGIEnvironment, start_response: StartResponse) -> BaseExchange | None:
        """None if it has been refused."""
        arrived = float(environ["HTTP_X_REQUEST_START"][2:])
        requests.in_flight[0] += 1
        may_start, is_quiet = environ.pop(QUEUED, None) or self.take_turn(arrived)
        if may_start and not is_quiet and environ["REQUEST_METHOD"] in READ_ONLY:
            with self.exchange.aside():
                is_unwanted = has_hung_up(environ["gunicorn.socket"])
            if is_unwanted:
                handlers.unstarted += 1
                _refuse("503 Service Unavailable", start_response)
                return None
        token = environ.pop("HTTP_X_REQUEST_TOKEN", None) or environ["HTTP_X_REQUEST_ID"]
        cell, is_repeat = attempts.begin(token.encode())
        if is_repeat:  # its time went in the worker that died, not in a queue
            if attempts.is_spent(cell, environ["REQUEST_METHOD"], environ["PATH_INFO"]):
                _refuse("502 Bad Gateway", start_response, cell)
                return None
            for pause in attempts.begin_again(cell):
                with self.exchange.aside():
                    sleep(pause)
        elif not may_start:
            _refuse("503 Service Unavailable", start_response, cell, "queue")
            return None
        exchange = self.exchange(environ, start_response, arrived, cell)
        exchange.token = token
        is_plain = "CONTENT_LENGTH" not in environ and "HTTP_X_REQUEST_LIMIT" not in environ
        if (is_plain and handlers.begin(exchange.key, exchange)) or exchange.take_places():
            return exchange
        exchange.key = None
        handlers.unstarted += 1
        why = "" if is_repeat else exchange.refusal  # a second run cannot say that it was not run
        _refuse("503 Service Unavailable", start_response, cell, why)
        return None


def _refuse(
    status: str, start_response: StartResponse, cell: int | None = None, why: str = ""
) -> None:
    if cell is not None:
        attempts.end(cell)
    requests.in_flight[0] -= 1
    start_response(status, error_headers(int(status[:3]), why))
