"""The head of a reply to nginx, and how its body is framed. Pure."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus

BODILESS = (101, 204, 304)
LARGEST_HEAD = 2**15  # nginx's proxy_buffer_size; it answers a larger one with 502
SMALL_BODY = 2**16  # worth copying, to send it with its head in one write
LARGE_FILE = 2**18  # more than nginx's proxy_buffers hold
LAST_CHUNK = b"0\r\n\r\n"
# A leading zero of the next chunk's size. It resets nginx's timeout, and no client gets it.
HEARTBEAT = b"0"
_EVENT_STREAM = re.compile(  # as in nginx's limits.conf
    rb"text/event-stream|application/((x-)?(ndjson|jsonl)|json-seq|stream\+json)", re.IGNORECASE
)
_NAME = re.compile(rb"[-\w!#$%&'*+./?^`|~\x80-\xff]+")
_VALUE = re.compile(rb"[\t -~\x80-\xff]*")


@dataclass(frozen=True, slots=True)
class Head:
    status: int
    text: bytes
    length: int | None
    has_body: bool
    is_chunked: bool
    is_too_large: bool
    is_event_stream: bool

    def closing(self) -> bytes:
        """Its text, for a connection that is not to be used again."""
        is_upgrade = self.status == 101
        return self.text if is_upgrade else self.text[:-2] + b"connection: close\r\n\r\n"


def make_head(method: str, status: bytes, headers: Iterable[tuple[bytes, bytes]]) -> Head:
    """`status` is like b"200 OK". An error names no header's value, which may be a secret."""
    lines, given = [b"HTTP/1.1 " + status], dict[bytes, bytes]()
    for name, value in headers:
        if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)):
            raise ValueError(f"the header {name!r} has a character that HTTP does not allow")
        lines.append(b"%b: %b" % (name, value))
        given[bytes(name).lower()] = value
    code, says_chunked = int(status[:3]), given.get(b"transfer-encoding", b"").lower() == b"chunked"
    length = None if says_chunked else _length(given.get(b"content-length"))
    has_body = method != "HEAD" and code not in BODILESS
    is_chunked = says_chunked or (length is None and has_body)
    if is_chunked and not says_chunked:
        lines.append(b"transfer-encoding: chunked")
    # nginx must not hold a stream back. A copy of a file would fill TMPDIR, and save no memory.
    is_streamed = length is None or (length > LARGE_FILE and b"last-modified" in given)
    if is_streamed and b"x-accel-buffering" not in given:
        lines.append(b"x-accel-buffering: no")
    text = b"\r\n".join([*lines, b"", b""])
    is_too_large = len(text) > LARGEST_HEAD
    is_events = (
        is_chunked and has_body and bool(_EVENT_STREAM.match(given.get(b"content-type", b"")))
    )
    return Head(code, text, length, has_body, is_chunked, is_too_large, is_events)


def _length(text: bytes | None) -> int | None:
    if text is not None and not text.strip().isdigit():
        raise ValueError("the reply's Content-Length is not a number of bytes")
    return None if text is None else int(text)


def chunk(data: bytes) -> bytes:
    """An empty one would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


@lru_cache(64)
def own_head(method: str, status: int, *headers: tuple[str, str]) -> Head:
    """For a reply that the worker gives in place of the app."""
    encoded = [(name.encode(), value.encode()) for name, value in headers]
    return make_head(method, f"{status} {HTTPStatus(status).phrase}".encode(), encoded)


def error_head(status: int, refused: str = "") -> Head:
    """It has nginx write the JSON error, and count it, with a 503's reason."""
    target = f"/.headroom/{status}?{refused}".rstrip("?")
    return own_head("GET", status, ("x-accel-redirect", target), ("content-length", "0"))
