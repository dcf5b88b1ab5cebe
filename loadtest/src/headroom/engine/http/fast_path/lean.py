"""A short way through FastHttpUser's client, for a plain request and a plain, successful reply.

It uses the client's own connections and writes the same bytes. Any other request is left to the
client, and any other reply is handed to it with the bytes that have been read so far.
"""

import copy
import functools
import math
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gevent.socket
import httptools
from geventhttpclient.client import HTTPClient
from geventhttpclient.header import Headers
from geventhttpclient.response import HTTPSocketPoolResponse
from geventhttpclient.url import URL
from locust.contrib.fasthttp import FastRequest, FastResponse, LocustUserAgent
from requests.utils import requote_uri

from headroom.engine.http.fast_path.plain_socket import READ, PlainSocket
from headroom.engine.streams import events

# For a reply that has been read whole: the client wants a socket and a pool, but uses neither.
_NO_CONNECTION: tuple[Any, Any] = (object(), None)
# A larger body may be refused halfway, and the client knows how to find the refusal.
_LARGEST_BODY = 16_384
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
# Only what the client would neither quote nor drop.
_PLAIN_URL = re.compile(r"(https?://[\w.:\[\]-]+)(/(?!/)[\w%.~!$&'()*+,/:=@?-]*)(?<!\?)", re.ASCII)
_FRAMING = re.compile(r"\n(content-length|transfer-encoding|expect):", re.IGNORECASE)
_FIRST_LINE = "GET / HTTP/1.1\r\n"
_HEADS_KEPT = 16


class _Head(NamedTuple):
    """All of a request's headers but its length."""

    lines: str
    as_asked: Headers
    has_type: bool


class Plain(NamedTuple):
    """A request that may take the short way, any number of times."""

    pool: Any
    message: bytes
    url: str
    method: str
    headers: dict[str, str]
    payload: Any
    head: _Head


class _Framing:
    """Finds a reply's body. Headers have no callback, since most replies' are never read."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)
        self._begun, self._reusable = 0, False

    def on_message_begin(self) -> None:
        self._begun += 1

    def on_message_complete(self) -> None:
        self._reusable = self._parser.should_keep_alive()

    def read(self, data: bytes) -> tuple[int, bytes] | None:
        """The status and the body, if this is exactly one reply and it needs no more work."""
        head = data[: data.find(b"\r\n\r\n")].lower()
        if head[8:10] != b" 2" or b"\nset-cookie" in head or b"\ncontent-encoding" in head:
            return None
        if b"\ncontent-length" not in head and events.MENTION.search(head):
            return None
        self._parts.clear()
        self._begun, self._reusable = 0, False
        try:
            self._parser.feed_data(data)
            if self._reusable and self._begun == 1:
                return self._parser.get_status_code(), b"".join(self._parts)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass
        self._parser = httptools.HttpResponseParser(self)
        return None


_read_whole = _Framing().read
_own = object.__getattribute__


class LeanResponse(FastResponse):
    """Knows its status and its body. Asked for anything else, it turns into the client's own."""

    def __init__(self, known: dict[str | None, Any]) -> None:
        self._known = known

    def __getattribute__(self, name: str) -> Any:
        if name in (known := _own(self, "_known")):
            return known[name]
        self.__class__ = FastResponse  # type: ignore[assignment]
        del self._known
        plain, data, elapsed = known[None]
        request = FastRequest(plain.url, plain.method, plain.head.as_asked.copy(), plain.payload)
        parsed = HTTPSocketPoolResponse(*_NO_CONNECTION, pre_buffered=data)
        FastResponse.__init__(self, parsed, request)
        self._elapsed = elapsed
        self.content  # noqa: B018  (the client has read the body by this time)
        return getattr(self, name)


class _Handover:
    """Takes the place of the client's pools for one request that has been sent already."""

    def __init__(self, pools: Any, outcome: Callable[[], Any]) -> None:
        self._pools, self._outcomes = pools, [outcome]

    def get_client(self, url: Any) -> Any:
        return self if self._outcomes else self._pools.get_client(url)

    def request(self, *_: object, **__: object) -> Any:
        return self._outcomes.pop()()


class LeanAgent(LocustUserAgent):
    deadline = math.inf
    """Every request is ended after this long, so a longer timeout of its socket needs no timer."""
    _socket: PlainSocket | None = None

    @functools.cached_property
    def _heads(self) -> dict[object, _Head | None]:
        return {}

    def urlopen(  # type: ignore[override]
        self, url: str, method: str = "GET", headers: Any = None, payload: Any = None, **more: Any
    ) -> Any:
        if more or not (plain := self.as_plain(url, method, headers, payload)):
            return super().urlopen(url, method, headers, payload, **more)
        return self.send(plain)

    def send(self, plain: Plain) -> Any:
        pool, started, connection = plain.pool, time.monotonic(), None
        try:
            connection = pool.get_socket()
            if (sock := self._socket) and sock.connection is connection:
                data = sock.exchange(plain.message)
            else:
                data = self._exchange(connection, plain.message)
        except BaseException as error:
            if connection is not None:
                if isinstance(error, BrokenPipeError | ConnectionResetError):
                    # The client will read the end of the stream, and give it its usual name.
                    return self._hand_over(plain, started, connection, b"")
                pool.release_socket(connection)
            return self._hand_over(plain, started, None, error)
        if not (whole := _read_whole(data)) or whole[0] not in self.valid_response_codes:
            return self._hand_over(plain, started, connection, data)
        pool.return_socket(connection)
        known = {
            "status_code": whole[0],
            "content": whole[1],
            "history": [],
            "raise_for_status": lambda: None,
            None: (plain, data, time.monotonic() - started),
        }
        return LeanResponse(known)

    def _exchange(self, connection: Any, message: bytes) -> bytes:
        timeout = connection.gettimeout() or 0
        if type(connection) is gevent.socket.socket and timeout > self.deadline:
            self._socket = PlainSocket(connection)
            return self._socket.exchange(message)
        connection.sendall(message)
        return bytes(connection.recv(READ))

    def _hand_over(
        self, plain: Plain, started: float, connection: Any, so_far: bytes | BaseException
    ) -> Any:
        def finish() -> Any:
            if isinstance(so_far, BaseException):
                raise so_far
            parsed = HTTPSocketPoolResponse(connection, plain.pool, pre_buffered=so_far)
            parsed._sent_request = plain.message.partition(b"\r\n\r\n")[0].decode()
            return parsed

        waited = time.monotonic() - started
        agent: Any = copy.copy(self)
        agent.clientpool = _Handover(self.clientpool, finish)
        reply = LocustUserAgent.urlopen(
            agent, plain.url, plain.method, plain.headers, plain.payload
        )
        first: Any = reply.history[0] if reply.history else reply
        first._elapsed += waited
        return reply

    def as_plain(self, url: str, method: str, headers: Any, payload: Any) -> Plain | None:
        body = payload.encode() if type(payload) is str else b"" if payload is None else payload
        if type(body) is not bytes or len(body) > _LARGEST_BODY or type(headers) is not dict:
            return None
        if self.cookiejar or method not in _METHODS or not (place := _split(url)):
            return None
        origin, target = place
        client = self.clientpool.get_client(origin)
        key = (client, *self.default_headers.items(), None, *headers.items())
        try:
            head = self._heads[key]
        except TypeError:  # a header with several values
            return None
        except KeyError:
            if len(self._heads) >= _HEADS_KEPT:
                self._heads.clear()
            head = self._heads[key] = _head(client, self.default_headers | headers)
        if not head or (body and not head.has_type):
            return None
        length = f"Content-Length: {len(body)}\r\n" if body or method[0] == "P" else ""
        message = f"{method} {target} HTTP/1.1\r\n{head.lines}{length}\r\n".encode() + body
        return Plain(client._connection_pool, message, url, method, headers, payload, head)


class _Origin(URL):
    """The client would parse these again for every request."""

    host = functools.cached_property(vars(URL)["host"].fget)
    port = functools.cached_property(vars(URL)["port"].fget)


@functools.lru_cache(1024)
def _split(url: str) -> tuple[URL, str] | None:
    if not (match := _PLAIN_URL.fullmatch(url)):
        return None
    return _Origin(match[1]), requote_uri(match[2]) if "%" in url else match[2]


def _head(client: Any, as_asked: Headers) -> _Head | None:
    """The client writes it. For a proxy or for HTTP/1.0, it begins with another line."""
    if type(client) is not HTTPClient or any(type(v) is not str for v in as_asked.values()):
        return None
    try:
        written = client._build_request("GET", "/", headers=as_asked)
    except ValueError:  # the client will refuse it in its own words
        return None
    if not written.startswith(_FIRST_LINE) or not written.isascii() or _FRAMING.search(written):
        return None
    lines = written.removeprefix(_FIRST_LINE).removesuffix("\r\n")
    return _Head(lines, as_asked, has_type=bool(as_asked.get("content-type")))
