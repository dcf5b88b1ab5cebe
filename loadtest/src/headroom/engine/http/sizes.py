"""Reads and unpacks replies only up to a limit, since both clients would fill the memory."""

import contextlib
import re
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
_BEST_DEFLATE_RATIO = 1032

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
        if length is not None and length >= 0:
            return read(reply, length)
        body = _gather(iter(lambda: read(reply, _CHUNK), b""))
        if codings := reply.get("content-encoding"):
            reply.unpacked = _try_unpacking(body, str(codings).lower())
        return body

    return limited


def decoding(decode: Callable[[Any, list[str]], bytes]) -> Callable[[Any, list[str]], bytes]:
    """Unpacking is most of what a large reply costs the generator, so it is done only once."""

    def once(reply: Any, codings: list[str]) -> bytes:
        reply._read_raw_content()
        unpacked: bytes | None = vars(reply._response).pop("unpacked", None)
        return unpacked if unpacked and codings == ["gzip"] else decode(reply, codings)

    return once


def feeding(feed: Callable[[Any, bytes], None]) -> Callable[[Any, bytes], None]:
    """For FastHttpUser's parser, which takes headers without end."""

    def limited(parser: Any, data: bytes) -> None:
        feed(parser, data)
        if not parser.headers_complete:
            parser.head_size = getattr(parser, "head_size", 0) + len(data)
            if parser.head_size > _LARGEST_HEAD:
                raise TooLarge(f"the reply's headers are over {_LARGEST_HEAD // 10**6} MB")

    return limited


def content(whole: Any) -> property:
    """For HttpUser's reply, whose `content` joins all that `iter_content` gives."""

    def limited(reply: Any) -> Any:
        pieces = reply.iter_content
        reply.iter_content = lambda size: [_gather(pieces(size))]
        try:
            return whole.fget(reply)
        finally:
            del reply.iter_content

    return property(limited)


def _try_unpacking(body: bytes, header: str) -> bytes | None:
    """Before the client unpacks it with no limit. What is corrupt is left for it to name.

    Gives the content of one whole and sound gzip stream.
    """
    codings = re.findall("gzip|deflate|br", header)
    if "br" not in codings and len(body) * _BEST_DEFLATE_RATIO ** len(codings) <= LARGEST_REPLY:
        return None
    with contextlib.suppress(zlib.error, brotli.error):
        if header == "gzip":
            inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
            _within_limit(len(content := inflater.decompress(body, LARGEST_REPLY + 1)))
            return content if inflater.eof and not inflater.unused_data else None
        for coding in reversed(codings):
            body = _unpacked(body, coding, LARGEST_REPLY + 1)
            _within_limit(len(body))
    return None


def _unpacked(body: bytes, coding: str, most: int) -> bytes:
    if coding == "br":
        return bytes(brotli.Decompressor().process(body, output_buffer_limit=most))
    if coding == "deflate":
        with contextlib.suppress(zlib.error):  # some servers leave out zlib's header
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, most)
    return zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, most)  # gzip's or zlib's
