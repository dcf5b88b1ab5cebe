"""Python's own HTTP client reads each reply as it was meant, and finds the next one after it."""

import http.client
from io import BytesIO
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom_runtime.worker.proxy.heads import LAST_CHUNK, chunk, make_head


class Wire(BytesIO):
    def close(self):
        pass


@given(
    method=st.sampled_from(["GET", "HEAD"]),
    status=st.sampled_from([200, 204, 304, 404]),
    parts=st.lists(st.binary(max_size=20), max_size=4),
    has_length=st.booleans(),
    closes=st.booleans(),
)
def test_a_reply_ends_where_its_head_says(method, status, parts, has_length, closes):
    body = b"".join(parts)
    headers = [(b"Content-Length", b"%d" % len(body))] if has_length else []
    head = make_head(method, b"%d Any" % status, headers)
    framed = b"".join(map(chunk, parts)) + LAST_CHUNK if head.is_chunked else body
    text = head.closing() if closes else head.text
    wire = Wire(text + (framed if head.has_body else b"") + b"next")

    reply = http.client.HTTPResponse(Mock(makefile=lambda _: wire), method=method)
    reply.begin()
    has_body = method == "GET" and status in (200, 404)
    assert (reply.status, reply.read()) == (status, body if has_body else b"")
    assert wire.read() == b"next"
    assert (reply.getheader("connection") == "close") == closes
    assert (reply.getheader("x-accel-buffering") == "no") != has_length


@pytest.mark.parametrize(
    "header",
    [
        *((name, b"secret") for name in (b"", b"a b", b"a:b", b"a\r\nb", b"a\n")),
        *((b"a", b"secret" + end) for end in (b"\r\nb: c", b"\n", b"\0", b"\x7f")),
        *((b"Content-Length", size) for size in (b"secret", b"-1", b"+1", b"1_0", b"")),
    ],
)
def test_a_header_that_could_split_a_reply_is_refused_without_its_value(header):
    with pytest.raises(ValueError) as refusal:
        make_head("GET", b"200 OK", [header])
    assert "secret" not in str(refusal.value)
