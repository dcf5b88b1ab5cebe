"""One kept-alive connection from nginx to a WSGI app, out of gunicorn's parts.

The usual request arrives whole, and httptools parses it in a fraction of the time that gunicorn's
Python parser takes. Any other (a large body, an upgrade, an unknown method) is left to gunicorn's.
"""

import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from io import BytesIO
from time import time
from typing import Any
from urllib.parse import unquote
from wsgiref.types import WSGIApplication, WSGIEnvironment

from gunicorn.http import get_parser
from gunicorn.http.errors import ParseException
from gunicorn.http.wsgi import FileWrapper, Response, base_environ, create
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from headroom_runtime.worker.app import forks
from headroom_runtime.worker.proxy.protocol import (
    LARGEST_HEAD,
    QUEUED,
    has_hung_up,
    is_forgery,
    is_too_large,
    last_words,
)

log = logging.getLogger("worker")

LARGEST_BODY_IN_MEMORY = 2**17


@cache
def _constants(cfg: Any) -> WSGIEnvironment:
    return {**base_environ(cfg), "SERVER_PROTOCOL": "HTTP/1.1", "SCRIPT_NAME": ""}


@lru_cache(256)
def _environ_key(header: bytes) -> str:
    """Empty for a header that is dropped."""
    if is_forgery(name := header.decode("latin-1")):
        return ""
    key = name.upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


class WholeRequest:
    """httptools' callbacks, which build the environ that gunicorn would."""

    version = (1, 1)
    method = ""
    url = body = b""
    whole = odd = False

    def __init__(self, constants: WSGIEnvironment) -> None:
        self.environ = constants.copy()

    def parse(self, data: bytes) -> bool:
        parser, environ = HttpRequestParser(self), self.environ
        try:
            parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            return False
        if not self.whole or self.odd or not parser.should_keep_alive():
            return False
        if not self.url.isascii() or b"#" in self.url or "HTTP_TRANSFER_ENCODING" in environ:
            return False
        environ["RAW_URI"] = url = self.url.decode()
        path, _, environ["QUERY_STRING"] = url.partition("?")
        environ["PATH_INFO"] = unquote(path, "latin-1") if "%" in path else path
        environ["REQUEST_METHOD"] = self.method = parser.get_method().decode()
        environ["wsgi.input"] = BytesIO(self.body)
        environ["wsgi.url_scheme"] = environ["HTTP_X_FORWARDED_PROTO"]
        return True

    def on_message_begin(self) -> None:
        self.odd |= self.whole  # a second request

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        key, text, environ = _environ_key(name), value.decode("latin-1").rstrip(" \t"), self.environ
        if key in environ:
            self.odd |= key in ("CONTENT_TYPE", "HTTP_HOST")  # gunicorn refuses a second
            environ[key] += f",{text}"
        elif key:
            environ[key] = text

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.whole = True

    def should_close(self) -> bool:
        return False  # nginx closes the connections that it does not want


@lru_cache(256)
def _usual_head(status: str, *headers: tuple[str, str]) -> tuple[int, int, Any, bytes] | None:
    """What gunicorn's checks, which cost 5% of a request, make of a small reply's head."""
    checked = Response(WholeRequest({}), None, None)
    checked.start_response(status, headers)
    if checked.upgrade or checked._omits_body or not 0 < (checked.response_length or 0) < 2**16:
        return None
    lines = [f"HTTP/1.1 {status}", *map(": ".join, checked.headers), "", ""]
    head = "\r\n".join(lines).encode("latin-1")
    if len(head) > LARGEST_HEAD:
        return None
    return checked.status_code, checked.response_length, checked.headers, head


class Reply(Response):  # type: ignore[misc]
    """gunicorn's, with one write for a small reply, and without the headers that nginx replaces."""

    headers_sent: bool
    # Called once nginx has every byte, however long the app goes on after that.
    on_whole: Callable[[], None]
    whole = nginx_left = False
    failed = abandoned = False  # the second, if nginx had stopped waiting by then
    written_at = 0.0  # unless it took one write
    status: str | None
    head = b""  # if it is a usual one

    def start_response(self, status: str, headers: Any, exc_info: Any = None) -> Any:
        self.head = b""
        is_first = self.status is None and not exc_info
        if is_first and type(headers) is list and self.req.method != "HEAD":
            try:
                usual = _usual_head(status, *headers)
            except TypeError:  # they cannot be hashed, or are not text
                usual = None
            if usual:
                self.status_code, self.response_length, checked, self.head = usual
                self.status, self.headers = status, [*checked]
                return self.write
        return super().start_response(status, headers, exc_info)

    def default_headers(self) -> list[str]:
        if self.status is None:
            raise RuntimeError("the app did not call start_response")
        if self.status_code < 200 and not self.upgrade:  # nginx would wait for the real reply
            raise ValueError(f"{self.status_code} cannot be the status of a whole reply")
        self.failed = is_too_large(self.headers)
        if self.upgrade or self.must_close or self.chunked:
            return super().default_headers()  # type: ignore[no-any-return]
        return [f"HTTP/1.1 {self.status}\r\n"]

    def write(self, data: bytes) -> None:
        if self.whole and self.chunked:  # the connection may be another request's by now
            raise ValueError("the app wrote to a reply that has ended")
        is_all = type(data) is bytes and self.response_length == len(data)
        try:
            if is_all and self.head and not (self.headers_sent or self.must_close):
                whole = self.head + data
                # gevent's `sendall` costs a second system call, which is rarely needed.
                if (sent := self.sock.send(whole)) < len(whole):
                    self.sock.sendall(whole[sent:])
                self.headers_sent, self.sent = True, len(data)
            else:
                self.send_headers()
                self._see_if_whole()
                super().write(data)
                if data or not self.written_at:
                    self.written_at = time()
        except OSError:
            self.nginx_left = True
            raise
        self._see_if_whole()

    def close(self) -> None:
        if self.whole:
            return
        try:
            super().close()
        except OSError:
            self.nginx_left = True
            raise
        if self.sent < (self.response_length or 0) and not self._omits_body:
            raise ValueError(
                f"the reply ended after {self.sent} bytes, "
                f"but its Content-Length is {self.response_length}"
            )
        self.whole = True
        self.on_whole()

    def note_failure(self) -> None:
        """Call before nginx is told, as that makes it hang up too."""
        if not (self.whole or self.failed):
            self.abandoned = self.nginx_left or has_hung_up(self.sock)
            self.failed = True

    def _see_if_whole(self) -> None:
        if not self.whole and (self.sent == self.response_length or self._omits_body):
            self.whole = True
            self.on_whole()


def read_request(data: bytes, sock: Any, cfg: Any) -> tuple[Reply, WSGIEnvironment, bytes]:
    """Given its first bytes. The third result is what was read of the request after it."""
    request = WholeRequest(_constants(cfg))
    if request.parse(data):
        request.environ["gunicorn.socket"] = sock
        return Reply(request, sock, cfg), request.environ, b""
    parser = get_parser(cfg, sock, "")
    parser.unreader.unread(data)
    head = next(parser)
    head.headers = [header for header in head.headers if not is_forgery(header[0])]
    head.headers.append(("SCRIPT_NAME", ""))  # or gunicorn would refuse a path without the prefix
    reply, environ = create(head, sock, "", "", cfg, Reply)
    del environ["HTTP_SCRIPT_NAME"]
    reply.must_close = (
        int(environ.get("CONTENT_LENGTH", 0)) > LARGEST_BODY_IN_MEMORY
        or "HTTP_TRANSFER_ENCODING" in environ
        or "HTTP_UPGRADE" in environ
    )
    if reply.must_close:  # the app may go on reading the connection after its reply
        return reply, environ, b""
    environ["wsgi.input"] = BytesIO(head.body.read())
    return reply, environ, parser.unreader.take_buffered()


class BaseConnection:
    def __init__(self, worker: Any, sock: Any) -> None:
        self.worker, self.sock, self.ahead = worker, sock, b""
        sock.setblocking(True)  # whatever the app gave to `socket.setdefaulttimeout`
        worker.connections.add(self)

    def await_request(self) -> None:
        raise NotImplementedError

    def _has_whole_request(self) -> bool:
        return WholeRequest(_constants(self.worker.cfg)).parse(self.ahead)

    def _serve(self, queued: tuple[bool, bool] | None = None) -> None:
        worker, sock, handed_on = self.worker, self.sock, False
        try:
            if not (data := self.ahead or sock.recv(2**15)):
                return
            try:
                reply, environ, self.ahead = read_request(data, sock, worker.cfg)
            except ParseException:
                sock.sendall(last_words(400))
            else:
                environ["wsgi.multithread"] = True
                if queued:
                    environ[QUEUED] = queued
                reply.must_close |= not worker.alive
                reuse = not (reply.must_close or reply.req.should_close())
                reply.on_whole = self.await_request if reuse else self._end_output
                _answer(worker.wsgi, environ, reply, self._end_output)
                if handed_on := reuse and reply.whole:
                    return
            # Closing on input that is unread could make nginx miss the reply, and try again.
            while sock.recv(2**16):
                pass
        except OSError:  # nginx has hung up, because its client did
            pass
        finally:
            if not handed_on:
                self._close()

    def _close(self) -> None:
        self.sock.close()
        self.worker.connections.remove(self)

    def _end_output(self) -> None:
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)


class Connection(BaseConnection):
    """nginx shares it among clients, so each request on it runs in a greenlet of its own."""

    def __init__(self, worker: Any, sock: Any) -> None:
        super().__init__(worker, sock)
        self.readable = worker.hub.loop.io(sock.fileno(), 1)

    def _close(self) -> None:
        self.readable.close()
        super()._close()

    def await_request(self) -> None:
        """At the back of the line. Reading at once would keep all other connections waiting."""
        if self.ahead:
            self.worker.hub.loop.run_callback(self._begin)
        else:
            self.readable.start(self._begin)

    def _begin(self) -> None:
        self.readable.stop()
        try:  # noqa: SIM105 (`suppress` is slower, and this runs for every request)
            self.ahead = self.ahead or self.sock._sock.recv(2**15)  # gevent's socket could wait
        except OSError:
            pass
        wrapper = self.worker.wsgi
        if wrapper.queue.door.is_shut and wrapper.queue_unread(self.ahead, self._resume):
            self.readable.start(self.readable.stop)  # cheaper than asking later if nginx left
            return
        self.worker.greenlets.run(self._serve)

    def _resume(self, may_start: bool) -> None:
        is_quiet = self.readable.active and not self.readable.pending
        self.readable.stop()
        self.worker.greenlets.run(partial(self._serve, (may_start, is_quiet)))


def serve_connection(worker: Any, sock: Any, _address: object) -> None:
    Connection(worker, sock).await_request()


def _answer(
    app: WSGIApplication, environ: WSGIEnvironment, reply: Reply, cut_off: Callable[[], None]
) -> None:
    body = None
    try:
        body = app(environ, reply.start_response)
        is_file = type(body) is FileWrapper
        for chunk in body:
            reply.write(chunk)
            if is_file and reply.whole:
                break
        reply.close()
    except BaseException as error:  # `sys.exit()` or a gevent.Timeout ends this request alone
        if forks.in_child:
            forks.end_child(None if reply.nginx_left else error)
        reply.note_failure()
        if not reply.nginx_left:
            log.exception("the app raised an exception")
        if not reply.headers_sent:
            with suppress(OSError):
                reply.sock.sendall(last_words(500))
        if not reply.whole:
            cut_off()
    finally:
        if close := getattr(body, "close", None):
            close()
