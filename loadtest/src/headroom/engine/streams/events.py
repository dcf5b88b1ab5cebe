"""Finds the events in a stream's pieces. Pure."""

import re
import zlib
from collections.abc import Callable

import brotli

_SSE = "text/event-stream"
_LINES_OF_JSON = "x-ndjson ndjson jsonl x-jsonlines json-seq stream+json"
_TYPES = (_SSE, *(f"application/{name}" for name in _LINES_OF_JSON.split()))
MENTION = re.compile("|".join(map(re.escape, _TYPES)).encode())
# A comment, which streams use as a heartbeat, is no event.
_DATA_LINE, _ANY_LINE = re.compile(rb"(?:^|[\r\n])(?:\xef\xbb\xbf)?data[:\r\n]"), re.compile(rb"\S")
_LINE_START = 8
_MOST_UNPACKED = 2**20  # of one piece, which is enough to find an event in


class Events:
    def __init__(self, media_type: str) -> None:
        self._event = _DATA_LINE if media_type == _SSE else _ANY_LINE
        self._line = b""  # the start of one that has not ended

    def is_in(self, piece: bytes) -> bool:
        """Whether an event's line ends in this piece."""
        text = self._line + piece
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._line = text[end:].lstrip()[:_LINE_START]
        return bool(self._event.search(text, 0, end))


def events_of(content_type: str, has_length: bool) -> Events | None:
    media_type = content_type.partition(";")[0].strip().lower()
    return Events(media_type) if media_type in _TYPES and not has_length else None


def unpacker(coding: str) -> Callable[[bytes], bytes]:
    """Gives the text of one piece after another."""
    coding = coding.strip().lower()
    if coding == "br":
        process = brotli.Decompressor().process
        return lambda piece: bytes(process(piece, output_buffer_limit=_MOST_UNPACKED))
    if coding in ("gzip", "deflate"):
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        return lambda piece: inflater.decompress(inflater.unconsumed_tail + piece, _MOST_UNPACKED)
    return bytes
