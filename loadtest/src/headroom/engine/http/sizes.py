"""Reads and unpacks replies only up to a limit, since both clients would fill the memory."""

# mypy: disable-error-code="import-untyped"
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import brotli
from gevent import getcurrent

from headroom.errors import CannotRun

LARGEST_REPLY = 64 * 10**6
_ALL_REPLIES = 256 * 10**6
_LARGEST_HEAD = 10**6
_CHUNK = 65_536

_held: dict[object, int] = {}


class TooLarge(CannotRun):
    pass


def _within_limit(size: int) -> None:
    if size > LARGEST_REPLY:
        raise TooLarge(f"the reply is over {LARGEST_REPLY // 10**6} MB")


def _gather(chunks: Iterable[bytes]) -> bytes:
    parts, size = [], 0
    try:
        for chunk in chunks:
            parts.append(chunk)
            if (size := size + len(chunk)) > _CHUNK:
                _held[getcurrent()] = size
                _within_limit(size)
                if sum(_held.values()) > _ALL_REPLIES:
                    raise TooLarge(f"the unfinished replies are over {_ALL_REPLIES // 10**6} MB")
        return b"".join(parts)
    finally:
        parts.clear()  # a traceback would keep them
        _held.pop(getcurrent(), None)


def reading(read: Callable[[Any, int], bytes]) -> Callable[..., bytes]:
    """For FastHttpUser's reply. One that is read piece by piece may be of any size."""

    def limited(reply: Any, length: int | None = None) -> bytes:
        if length is None:
            return _gather(iter(lambda: read(reply, _CHUNK), b""))
        return read(reply, length)

    return limited


def feeding(feed: Callable[[Any, bytes], None]) -> Callable[[Any, bytes], None]:
    """For FastHttpUser's parser, which takes headers without end."""

    def limited(parser: Any, data: bytes) -> None:
        feed(parser, data)
        if not parser.headers_complete:
            parser.head_size = getattr(parser, "head_size", 0) + len(data)
            if parser.head_size > _LARGEST_HEAD:
                raise TooLarge(f"the reply's headers are over {_LARGEST_HEAD // 10**6} MB")

    return limited


def content(whole: Callable[[Any], bytes]) -> property:
    """For HttpUser's reply, whose `content` joins all that `iter_content` gives."""

    def limited(reply: Any) -> bytes:
        pieces = reply.iter_content
        reply.iter_content = lambda size: [_gather(pieces(size))]
        try:
            return whole(reply)
        finally:
            del reply.iter_content

    return property(limited)


def unzipped(reply: Any, gzip: bool = True, br: bool = False) -> bytes:
    """For FastHttpUser's reply. A broken body is unpacked again, to raise the usual error."""
    packed = reply.read()
    if gzip:
        return _inflate(packed, 16 + zlib.MAX_WBITS)
    if br:
        unpacker = brotli.Decompressor()
        body: bytes = unpacker.process(packed, output_buffer_limit=LARGEST_REPLY + 1)
        _within_limit(len(body))
        return body if unpacker.is_finished() else bytes(brotli.decompress(packed))
    try:
        return _inflate(packed, -zlib.MAX_WBITS)
    except zlib.error:
        return _inflate(packed, zlib.MAX_WBITS)


def _inflate(packed: bytes, kind: int) -> bytes:
    unpacker = zlib.decompressobj(kind)
    body = unpacker.decompress(packed, LARGEST_REPLY + 1)
    _within_limit(len(body))
    return body if unpacker.eof else zlib.decompress(packed, kind)
