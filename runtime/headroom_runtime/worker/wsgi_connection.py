"""One kept-alive connection from nginx to a WSGI app, out of gunicorn's parts.

The usual request arrives whole, and httptools parses it in a fraction of the time that gunicorn's
Python parser takes. Any other (a large body, an upgrade, an unknown method) is left to gunicorn's.
"""

import logging
import os
from contextlib import suppress
from functools import cache, lru_cache
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from wsgiref.types import WSGIApplication, WSGIEnvironment

from gunicorn.http import get_parser
from gunicorn.http.errors import ParseException
from gunicorn.http.wsgi import FileWrapper, Response, base_environ, create
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from headroom_runtime.worker.protocol import last_words

log = logging.getLogger("worker")


@cache
def _constants(cfg: Any) -> WSGIEnvironment:
    more = {"SERVER_PROTOCOL": "HTTP/1.1", "SCRIPT_NAME": os.environ.get("SCRIPT_NAME", "")}
    return {**base_environ(cfg), **more}


@lru_cache(256)
def _environ_key(header: bytes) -> str:
    key = header.decode("latin-1").upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


class WholeRequest:
    """httptools' callbacks, which build the environ that gunicorn would."""

    version = (1, 1)
    method = ""
    url = body = b""
    whole = False

    def __init__(self, constants: WSGIEnvironment) -> None:
        self.environ = constants.copy()

    def parse(self, data: bytes) -> bool:
        parser, environ = HttpRequestParser(self), self.environ
        try:
            parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            return False
        if not self.whole or not self.url.isascii() or b"#" in self.url or environ["SCRIPT_NAME"]:
            return False
        environ["RAW_URI"] = url = self.url.decode()
        path, _, environ["QUERY_STRING"] = url.partition("?")
        environ["PATH_INFO"] = unquote(path, "latin-1") if "%" in path else path
        environ["REQUEST_METHOD"] = self.method = parser.get_method().decode()
        environ["wsgi.input"] = BytesIO(self.body)
        environ["wsgi.url_scheme"] = environ["HTTP_X_FORWARDED_PROTO"]
        return True

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        key, text, environ = _environ_key(name), value.decode("latin-1").rstrip(" \t"), self.environ
        environ[key] = f"{environ[key]},{text}" if key in environ else text

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.whole = True

    def should_close(self) -> bool:
        return False  # nginx closes the connections that it does not want


class Reply(Response):  # type: ignore[misc]
    """gunicorn's, with one write for a small reply, and without the headers that nginx replaces."""

    headers_sent: bool

    def default_headers(self) -> list[str]:
        if self.upgrade or self.must_close or self.chunked:
            return super().default_headers()  # type: ignore[no-any-return]
        return [f"HTTP/1.1 {self.status}\r\n"]

    def write(self, data: bytes) -> None:
        if self.headers_sent or self._omits_body or not self.response_length == len(data) < 2**16:
            super().write(data)
            return
        lines = self.default_headers()
        for name, value in self.headers:
            lines.append(f"{name}: {value}\r\n")
        self.sock.sendall("".join(lines).encode("latin-1") + b"\r\n" + data)
        self.headers_sent, self.sent = True, len(data)


def serve_connection(worker: Any, sock: Any, _address: object) -> None:
    cfg = worker.cfg
    constants = _constants(cfg) | {"gunicorn.socket": sock}
    ahead = b""
    with suppress(OSError):  # nginx has hung up, because its client did
        while data := ahead or sock.recv(2**15):
            request, parser = WholeRequest(constants), None
            if request.parse(data):
                reply, environ = Reply(request, sock, cfg), request.environ
            else:
                parser = get_parser(cfg, sock, "")
                parser.unreader.unread(data)
                try:
                    reply, environ = create(next(parser), sock, "", "", cfg, Reply)
                except ParseException:
                    sock.sendall(last_words(400))
                    return
            environ["wsgi.multithread"] = True
            reply.must_close = not worker.alive
            if not _answer(worker.wsgi, environ, reply):
                return
            if (parser and not parser.finish_body()) or reply.should_close():
                return
            # Skipping a body that the app left unread may have read into the next request.
            ahead = parser.unreader.take_buffered() if parser else b""
            del request, parser, reply, environ
            # Go to the back of the line. A busy connection's next request is often there already,
            # and reading it at once would keep all the others waiting.
            if not ahead:
                sock._wait(sock._read_event)


def _answer(app: WSGIApplication, environ: WSGIEnvironment, reply: Reply) -> bool:
    body = None
    try:
        body = app(environ, reply.start_response)
        if isinstance(body, FileWrapper):
            reply.write_file(body)
        else:
            for chunk in body:
                reply.write(chunk)
        reply.close()
    except Exception as error:
        if body is None or not isinstance(error, BrokenPipeError | ConnectionResetError):
            log.exception("the app raised an exception")
        if not reply.headers_sent:  # or else the client must see the reply cut off
            reply.sock.sendall(last_words(500))
        return False
    finally:
        if close := getattr(body, "close", None):
            close()
    return True
