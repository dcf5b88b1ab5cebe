"""Goes round any WSGI app: probes, queue limit, client address, request id and metrics."""

import logging
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import time
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from gevent import get_hub, sleep
from gevent.hub import Waiter
from gunicorn.http.wsgi import FileWrapper

from headroom_runtime.logs import request_id
from headroom_runtime.worker import attempts, forks, metrics
from headroom_runtime.worker.protocol import (
    BEHIND_AFTER,
    PROBES,
    READ_ONLY,
    error_headers,
    probe_headers,
    public_address,
)

log = logging.getLogger("worker")


def _ignore(_: object) -> None:
    pass


def _has_hung_up(environ: WSGIEnvironment) -> bool:
    try:  # the socket beneath gevent's, which would wait
        return not environ["gunicorn.socket"]._sock.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


class Queue:
    """First in, first out, for a few milliseconds on each turn of the loop."""

    def __init__(self) -> None:
        self.waiting: deque[Waiter] = deque()
        loop = get_hub().loop
        self.each_turn = loop.idle(priority=loop.MAXPRI)

    def wait(self) -> None:
        waiter = Waiter()
        self.waiting.append(waiter)
        if not self.each_turn.active:
            self.each_turn.start(self._admit)
        waiter.get()

    def _admit(self) -> None:
        until = time() + 0.005
        while self.waiting and time() < until:
            self.waiting.popleft().switch(None)  # returns when that request ends or waits
        if not self.waiting:
            self.each_turn.stop()


class Wrapper:
    def __init__(self, app: WSGIApplication, max_queue_time: float) -> None:
        self.app, self.max_queue_time = app, max_queue_time or float("inf")
        self.queue, self.requests = Queue(), 0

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
        unwanted = False
        if self.queue.waiting or time() - arrived > BEHIND_AFTER:
            self.queue.wait()
            unwanted = environ["REQUEST_METHOD"] in READ_ONLY and _has_hung_up(environ)
        token = environ.pop("HTTP_X_REQUEST_TOKEN", None) or environ["HTTP_X_REQUEST_ID"]
        cell, is_repeat = attempts.begin(token.encode())
        if is_repeat:  # its time went in the worker that died, not in a queue
            if attempts.is_spent(cell, environ["REQUEST_METHOD"], environ["PATH_INFO"]):
                return _refuse("502 Bad Gateway", start_response, cell)
            for pause in attempts.begin_again(cell):
                sleep(pause)
        elif unwanted or time() - arrived > self.max_queue_time:
            return _refuse("503 Service Unavailable", start_response, cell)
        self.requests += 1
        return Exchange(environ, start_response, arrived, cell).run(self.app)


def _refuse(status: str, start_response: StartResponse, cell: int) -> Iterable[bytes]:
    attempts.end(cell)
    metrics.in_flight[0] -= 1
    start_response(status, error_headers(int(status[:3])))
    return []


class Exchange:
    """One request. It stands in for the app's body, to learn when the reply has ended."""

    route = metrics.UNMATCHED
    status = "500"
    close_body: Callable[[], None] | None = None

    def __init__(
        self,
        environ: WSGIEnvironment,
        respond: StartResponse,
        arrived: float,
        cell: int | None = None,
    ) -> None:
        self.environ, self.respond, self.arrived, self.cell = environ, respond, arrived, cell
        self.method = environ["REQUEST_METHOD"]  # the app may change its environ

    def run(self, app: WSGIApplication) -> Iterable[bytes]:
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
        self.status = status[:3]
        # Flask forgets the request before it returns, so the route is read here.
        if rule := getattr(self.environ.get("werkzeug.request"), "url_rule", None):
            self.route = self.environ["SCRIPT_NAME"] + rule.rule
        for name, _ in headers:
            if name.lower() in ("content-length", "x-accel-buffering"):
                return self.respond(status, headers, exc_info)
        # A reply of unknown length is a stream, which nginx must not hold back.
        return self.respond(status, [*headers, ("X-Accel-Buffering", "no")], exc_info)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.body)

    def close(self) -> None:
        seconds = time() - self.arrived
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
        metrics.in_flight[0] -= 1
        metrics.observe(self.method, self.route, self.status, seconds)
