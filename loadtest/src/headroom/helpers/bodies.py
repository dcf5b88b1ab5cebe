"""Forms, queries and files, as a description says that they are to be sent."""

import io
import json
import random
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple
from zlib import compress, crc32

from urllib3 import encode_multipart_formdata

_DELIMITERS = {"csv": ",", "spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
MEDIA_TYPES = {
    "txt": "text/plain",
    "png": "image/png",
    "csv": "text/csv",
    "json": "application/json",
    "pdf": "application/pdf",
}


class File(NamedTuple):
    name: str
    content: bytes
    media_type: str


def flat(fields: Mapping[str, Any], styles: Mapping[str, str] | None = None) -> dict[str, Any]:
    """A form's or a query's fields. A nested one is JSON, unless `styles` has another for it."""
    return {
        key: text
        for name, value in fields.items()
        for key, text in _pairs(name, value, (styles or {}).get(name, ""))
    }


def _pairs(name: str, value: Any, style: str) -> Iterator[tuple[str, Any]]:
    is_object = isinstance(value, dict)
    if isinstance(value, File):
        yield name, value
    elif style == "json":
        yield name, json.dumps(value)
    elif not (is_object or isinstance(value, list)):
        yield name, _text(value)
    elif style == "deepObject":
        for key, part in value.items() if is_object else enumerate(value):
            yield from _pairs(f"{name}[{key}]", part, style)
    elif style in _DELIMITERS:
        parts = [part for pair in value.items() for part in pair] if is_object else value
        yield name, _DELIMITERS[style].join(map(_text, parts))
    elif is_object:
        yield from flat(value).items() if style == "form" else [(name, _text(value))]
    else:
        yield name, [part if isinstance(part, File) else _text(part) for part in value]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def multipart(
    fields: Mapping[str, Any], headers: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The arguments of a request that sends these as multipart/form-data."""
    parts = [
        (name, part)
        for name, value in flat(fields).items()
        for part in (value if isinstance(value, list) else [value])
    ]
    data, media_type = encode_multipart_formdata(parts)
    return {"data": data, "headers": {**(headers or {}), "Content-Type": media_type}}


def upload(kind: str, size: int) -> File:
    """A valid file of about this many bytes. Each is new, as a service may keep one of each."""
    mark = f"{random.getrandbits(48):012x}"
    start, end = _around_mark(kind, size)
    middle = _chunk(b"tEXt", f"Title\0{mark}".encode()) if kind == "png" else mark.encode()
    return File(f"{mark}.{kind}", start + middle + end, MEDIA_TYPES[kind])


@cache
def _around_mark(kind: str, size: int) -> tuple[bytes, bytes]:
    if kind == "png":
        side = max(round((size / 3) ** 0.5), 1)
        head = _chunk(b"IHDR", side.to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0]))
        rows = b"".join(b"\0" + random.randbytes(3 * side) for _ in range(side))
        return b"\x89PNG\r\n\x1a\n" + head, _chunk(b"IDAT", compress(rows)) + _chunk(b"IEND", b"")
    lines = [random.randbytes(30).hex() for _ in range(size // 64)]
    if kind == "pdf":
        return _pdf(lines), b"\n%%EOF\n"
    if kind == "json":
        return json.dumps({"lines": lines})[:-1].encode() + b', "name": "', b'"}'
    rows_of_text = "".join(f"{number},{line}\n" for number, line in enumerate(lines, 1))
    return f"id,name\n{rows_of_text}0,".encode(), b"\n"


def _chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + crc32(kind + data).to_bytes(4)


def _pdf(lines: list[str]) -> bytes:
    """One empty page. It ends in a comment, for the mark."""
    file, offsets = io.StringIO(), []
    file.write("%PDF-1.4\n" + "".join(f"% {line}\n" for line in lines))
    objects = (
        "/Type /Catalog /Pages 2 0 R",
        "/Type /Pages /Kids [3 0 R] /Count 1",
        "/Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Resources << >>",
    )
    for number, entries in enumerate(objects, 1):
        offsets.append(file.tell())
        file.write(f"{number} 0 obj << {entries} >> endobj\n")
    table = "".join(f"{offset:010} 00000 n \n" for offset in offsets)
    trailer = f"trailer << /Size 4 /Root 1 0 R >>\nstartxref\n{file.tell()}\n%%EOF\n% "
    return f"{file.getvalue()}xref\n0 4\n0000000000 65535 f \n{table}{trailer}".encode()
