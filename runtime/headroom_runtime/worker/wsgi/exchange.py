"""One request to any WSGI app, on a greenlet or a thread."""

import logging
import re
import socket
import sys
from collections.abc import Callable
from time import time
from typing import Any
from wsgiref.types import WSGIEnvironment

from gunicorn.http.wsgi import FileWrapper

from headroom_runtime.logs import request_id
from headroom_runtime.telemetry.metrics.files import UNMATCHED
from headroom_runtime.worker.app import django_routes, forks
from headroom_runtime.worker.proxy import prefix
from headroom_runtime.worker.proxy.protocol import PROBES, READ_ONLY, public_address
from headroom_runtime.worker.wsgi.reply import Reply, end_output

log = logging.getLogger("worker")

REQUEST_START = re.compile(rb"\r\nX-Request-Start: t=(\d+\.\d+)\r\n")
PROBE_LINES = tuple(
    f"{method} {path}{end}".encode() for method in READ_ONLY for path in PROBES for end in " ?"
)


class Exchange(Reply):
    may_have_left = False  # it has queued, and nothing has shown that nginx still waits
    _route = UNMATCHED

    def __init__(self, server: Any, sock: socket.socket) -> None:
        self.server, self.state, self.sock = server, server.state, sock

    def hold_unread(self, first_bytes: bytes) -> float:
        """So it waits at less cost than on a greenlet or a thread. Gives its age."""
        self.hold()
        now, started = time(), REQUEST_START.search(first_bytes)
        self.arrived = float(started[1]) if started else now
        return now - self.arrived

    def run(self, environ: WSGIEnvironment, closes: bool, on_whole: Callable[[], None]) -> None:
        self.environ, self.closes, self.on_whole = environ, closes, on_whole
        # The app may change its environ.
        self.method, self.path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if self.may_have_left:
            self.look_for_client()
        self.take_steps()
        if not self.is_admitted:
            return
        if "HTTP_UPGRADE" in environ:  # nginx passes on no other kind
            self.is_websocket, began = True, time()
        body = None
        try:
            self.begin()
            body = self.server.app(environ, self.start_response)
            if self.state.is_forked_child:
                forks.end_child(None)
            for data in body:
                self.write(data)
                if self.is_whole and type(body) is FileWrapper:  # read no more than is needed
                    break
            self.end_reply()
        except BaseException as error:  # `sys.exit()` or a gevent.Timeout ends this request alone
            self.end_if_forked(None if self.disconnected else error)
            # A StopIteration is how a library tells gunicorn that it has used the socket itself.
            if self.is_websocket and (isinstance(error, StopIteration) or self.is_interrupted):
                return self._end_websocket(began)
            if not self.disconnected:
                log.exception("the app raised an exception")
            self.fail()
        finally:
            self._close(body)

    def _end_websocket(self, began: float) -> None:
        """As under ASGI, its latency is that of its handshake."""
        self.status, self.ended, self.disconnected = 101, began, False
        end_output(self.sock)

    def _close(self, body: object) -> None:
        self.ended, self.stage = self.ended or time(), "replied"
        try:
            if close := getattr(body, "close", None):
                close()
        except BaseException as error:
            self.end_if_forked(error)
            log.exception("the app raised an exception after its reply")
        self.end_if_forked()
        if self.span:
            self.end_span()

    def take_steps(self) -> None:
        for step in self.admit():
            step()

    def look_for_client(self) -> None:
        if self.may_start and self.method in READ_ONLY:
            self.disconnected = not self.has_client()

    def read_forwarded(self) -> None:
        environ, script_name = self.environ, self.state.plan.script_name
        request_id.set(environ["HTTP_X_REQUEST_ID"])
        self.arrived = float(environ["HTTP_X_REQUEST_START"][2:])
        token = environ.pop("HTTP_X_REQUEST_TOKEN", None) or environ["HTTP_X_REQUEST_ID"]
        self.token = token.encode()
        if "CONTENT_LENGTH" in environ or "HTTP_X_REQUEST_LIMIT" in environ:
            self.body_size = int(environ.get("CONTENT_LENGTH") or 0)
            self.route_limit = environ.pop("HTTP_X_REQUEST_LIMIT", "")
        environ["REMOTE_ADDR"] = environ["HTTP_X_FORWARDED_FOR"]
        server = public_address(environ["HTTP_HOST"], environ["wsgi.url_scheme"])
        environ["SERVER_NAME"], environ["SERVER_PORT"] = server
        if script_name or "HTTP_X_FORWARDED_PREFIX" in environ:
            prefix.put_in_environ(environ, script_name)
            self.path = environ["PATH_INFO"]

    def note_route(self) -> None:
        """The framework forgets the request before it returns."""
        flask = sys.modules.get("flask") if self.route() == UNMATCHED else None
        if flask and flask.has_request_context():  # Flask-SocketIO gives Flask a copy
            self.environ = flask.request.environ
            self.route()

    def route(self) -> str:
        """The sampler asks while the request runs, too."""
        if self.stage != "working":
            return self._route
        environ = self.environ
        rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
        if route := rule.rule if rule else django_routes.route_of(environ):
            # Where an app is mounted belongs to the label. A prefix may come from a header.
            if mount := environ["SCRIPT_NAME"]:
                mount = mount.removeprefix(environ.get(prefix.PREFIX_KEY, ""))
            self._route = mount + route if mount and self.path.startswith(mount) else route
        return self._route

    def headers(self) -> dict[str, str]:
        given = (name for name in self.environ if name.startswith("HTTP_"))
        return {name[5:].lower().replace("_", "-"): self.environ[name] for name in given}

    def header(self, name: str) -> str:
        return str(self.environ.get("HTTP_" + name.upper().replace("-", "_"), ""))

    def lone_traceparent(self) -> str | None:
        has_more = "HTTP_BAGGAGE" in self.environ or "HTTP_TRACESTATE" in self.environ
        return None if has_more else self.environ.get("HTTP_TRACEPARENT", "")
