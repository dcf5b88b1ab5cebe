"""Puts a `Download` between each client's connection and whatever the locustfile reads with."""

import io
from collections.abc import Callable, Iterator
from typing import Any

from gevent import getcurrent, spawn

from headroom.engine.streams.download import Body, Download
from headroom.engine.streams.events import MENTION

_PIECE = 65_536

# For each greenlet that is sending on the timetable: whether it asked for `stream=True`, and what
# to offer a body to. That gives its download, if it is one to follow.
offers: dict[object, tuple[bool, Callable[[Body], Download | None]]] = {}


def _offer_for(status: int, content_type: str) -> Callable[[Body], Download | None] | None:
    is_streamed, offer = offers.get(getcurrent(), (False, None))
    is_wanted = is_streamed or MENTION.search(content_type.lower().encode())
    return offer if is_wanted and 200 <= status < 300 else None


def of_fast_client(init: Callable[..., None]) -> Callable[..., None]:
    """Around the start of FastHttpUser's reply, which has read its head by then."""

    def wrapper(reply: Any, *args: Any, **kwargs: Any) -> None:
        init(reply, *args, **kwargs)
        if offer := _offer_for(reply.get_code(), str(reply.get("content-type", ""))):
            _divert(reply, offer)

    return wrapper


def _divert(reply: Any, offer: Callable[[Body], Download | None]) -> None:
    connection, release, pieces = reply._sock, reply.release, list[bytes]()
    timeout = connection and connection.gettimeout()

    def pull() -> bytes | None:
        if reply.message_complete:
            return None
        connection.settimeout(None)  # a stream may be quiet, and the run keeps the time
        reply.feed(connection.recv(_PIECE))
        piece = b"".join(pieces)
        pieces.clear()
        return piece

    def close() -> None:
        if reply._sock:
            connection.settimeout(timeout)
        release()

    def receive(_size: int) -> None:
        del reply._receive  # if this raises, the client has its own error for a second read
        if download and not download.wait():
            reply.message_complete = True
        reply._receive = receive

    body = Body(lambda name: str(reply.get(name, "")), reply._body_buffer, pull, close)
    if download := offer(body):
        reply._on_body, reply._receive, reply.release = pieces.append, receive, download.leave


def of_requests(build_response: Callable[..., Any]) -> Callable[..., Any]:
    """Around the making of HttpUser's reply, whose body is still unread."""

    def wrapper(adapter: Any, request: Any, raw: Any) -> Any:
        reply = build_response(adapter, request, raw)
        if offer := _offer_for(raw.status, raw.headers.get("content-type", "")):
            body = Body(
                # urllib3 unpacks it.
                lambda name: "" if name == "content-encoding" else raw.headers.get(name, ""),
                bytearray(),
                lambda: raw.read1(_PIECE, decode_content=True) or None,
                lambda: spawn(raw.close),  # once the read that is under way has been ended
            )
            if download := offer(body):
                reply.raw = _Unread(raw, body.unread, download)
        return reply

    return wrapper


class _Unread(io.RawIOBase):
    """Stands in for urllib3's reply."""

    def __init__(self, raw: Any, unread: bytearray, download: Download) -> None:
        self._raw, self._unread, self._download = raw, unread, download

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def readable(self) -> bool:
        return True

    def read1(self, size: int | None = None, **_: object) -> bytes:
        while not self._unread and self._download.wait():
            pass
        piece = bytes(self._unread[: size if size and size > 0 else None])
        del self._unread[: len(piece)]
        return piece

    def read(self, size: int | None = None, *_: object, **__: object) -> bytes:
        return b"".join(self.stream()) if size is None or size < 0 else self.read1(size)

    def stream(self, size: int | None = None, *_: object, **__: object) -> Iterator[bytes]:
        return iter(lambda: self.read1(size), b"")

    def close(self) -> None:
        self._download.leave()

    release_conn = close
