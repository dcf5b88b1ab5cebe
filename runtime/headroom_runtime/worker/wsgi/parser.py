"""Turn the bytes of a request into its environ.

The usual request arrives whole, and httptools parses it in a fraction of the time that gunicorn's
Python parser takes. Any other (a large body, an upgrade, an unknown method) is left to gunicorn's.
"""

from functools import cache, lru_cache
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from wsgiref.types import WSGIEnvironment

from gunicorn.http import get_parser
from gunicorn.http.wsgi import base_environ, create
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from headroom_runtime.worker.proxy.protocol import is_forgery

LARGEST_BODY_IN_MEMORY = 2**17
# Most versions of nginx would take a 103 for the reply.
OVERRIDES = {"wsgi.multithread": True, "wsgi.early_hints": lambda _headers: None}


@cache
def _constants(cfg: Any) -> WSGIEnvironment:
    return {**base_environ(cfg), **OVERRIDES, "SERVER_PROTOCOL": "HTTP/1.1", "SCRIPT_NAME": ""}


@lru_cache(256)
def _environ_key(header: bytes) -> str:
    """Empty for a header that is dropped."""
    if is_forgery(name := header.decode("latin-1")):
        return ""
    key = name.upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


class WholeRequest:
    """httptools' callbacks, which build the environ that gunicorn would."""

    url = body = b""
    whole = odd = False

    def __init__(self, cfg: Any) -> None:
        self.environ = _constants(cfg).copy()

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
        environ["REQUEST_METHOD"] = parser.get_method().decode()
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


def read_request(data: bytes, sock: Any, cfg: Any) -> tuple[WSGIEnvironment, bool, bytes]:
    """Given its first bytes. Also says if its connection must close, and what follows it there."""
    request = WholeRequest(cfg)
    if request.parse(data):
        request.environ["gunicorn.socket"] = sock
        return request.environ, False, b""
    parser = get_parser(cfg, sock, "")
    parser.unreader.unread(data)
    head = next(parser)
    head.headers = [header for header in head.headers if not is_forgery(header[0])]
    head.headers.append(("SCRIPT_NAME", ""))  # or gunicorn would refuse a path without the prefix
    environ = create(head, sock, "", "", cfg)[1] | OVERRIDES
    del environ["HTTP_SCRIPT_NAME"]
    is_large = int(environ.get("CONTENT_LENGTH", 0)) > LARGEST_BODY_IN_MEMORY
    if is_large or "HTTP_TRANSFER_ENCODING" in environ or "HTTP_UPGRADE" in environ:
        return environ, True, b""  # the app may go on reading the connection after its reply
    environ["wsgi.input"] = BytesIO(environ["wsgi.input"].read())
    return environ, head.should_close(), parser.unreader.take_buffered()
