"""The app sees the same, whichever parser takes a request and wherever its first read ends.

Run it long with EXAMPLES=100000.
"""

import ast
import os
from contextlib import suppress
from unittest.mock import patch

from gunicorn.config import Config
from gunicorn.http.errors import ParseException
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headroom_runtime.worker.wsgi.parser import WholeRequest, read_request
from tests.support.projects import ROOT

# The exchange sets the first five, and the rest are objects.
NOT_COMPARED = "REMOTE_ADDR SERVER_NAME SERVER_PORT wsgi.early_hints wsgi.multithread"
NOT_COMPARED += " wsgi.errors wsgi.input gunicorn.socket"
FROM_NGINX = b"Host: shop.test\r\nX-Forwarded-For: ::1\r\nX-Forwarded-Proto: https\r\n"
NEXT = b"GET /next HTTP/1.1\r\n" + FROM_NGINX + b"\r\n"


def our_config():
    config = Config()
    for line in ast.parse((ROOT / "runtime/gunicorn.conf.py").read_text()).body:
        if isinstance(line, ast.Assign):
            with suppress(ValueError):  # not a constant
                config.set(line.targets[0].id, ast.literal_eval(line.value))
    return config


CONFIG = our_config()


class Socket:
    def __init__(self, data):
        self.data = data

    def recv(self, size):
        taken, self.data = self.data[:size], self.data[size:]
        return taken


def seen_by_app(data, first_read):
    """The environ, the body, whether the connection is kept, and what is left on it."""
    sock = Socket(data[first_read:])
    try:
        environ, closes, ahead = read_request(data[:first_read], sock, CONFIG)
    except ParseException:
        return 400
    shown = {key: value for key, value in environ.items() if key not in NOT_COMPARED.split()}
    return shown, environ["wsgi.input"].read(), closes, None if closes else ahead + sock.data


def without(*unwanted, **sizes):
    alphabet = st.sampled_from([byte for byte in range(256) if bytes([byte]) not in unwanted])
    return st.lists(alphabet, **sizes).map(bytes)


def pieces(*choices):
    return st.lists(st.sampled_from(choices), max_size=6).map(b"".join)


# All that nginx can be made to pass on, and some that it cannot.
methods = st.sampled_from(b"GET GET POST HEAD PUT M-SEARCH QUERY FROB A_B CONNECT PRI X".split())
targets = st.one_of(
    pieces(*b"a / // ? # % %2F %ff %C3%A9 %00 . .. ; : @ * + \\ [ ] http://x".split()),
    without(b" ", b"\r", b"\n", max_size=4),
)
names = st.one_of(
    st.sampled_from(
        b"Cookie cookie Content-Type Content_Type Content_Length Transfer_Encoding Host api_key "
        b"Api-Key X_Forwarded_For x-forwarded_proto SCRIPT_NAME Proxy-Connection TE a.b".split()
    ),
    without(b":", b"\r", b"\n", min_size=1, max_size=3),
)
values = st.one_of(
    pieces(b" ", b"\t", b"a", b",", b"close", b"chunked", b"\xe9", b"\xa0", b"\x85", b"5"),
    without(b"\r", b"\n", max_size=4),
)


@st.composite
def requests(draw):
    version = draw(st.sampled_from([b"1.1"] * 9 + [b"1.0"]))
    head = b"%b /%b HTTP/%b\r\n%b" % (draw(methods), draw(targets), version, FROM_NGINX)
    head += draw(st.sampled_from([b""] * 9 + [b"Connection: upgrade\r\nUpgrade: websocket\r\n"]))
    body = draw(st.sampled_from([b"", b"", b"x", NEXT, b"y" * 40_000, b"z" * 140_000]))
    if body and version == b"1.1" and draw(st.integers(0, 9)) == 9:  # proxy_request_buffering off
        head += b"Transfer-Encoding: chunked\r\n"
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    elif body:
        head += b"Content-Length: %d\r\n" % len(body)
    for name, value in draw(st.lists(st.tuples(names, values), max_size=4)):
        head += b"%b: %b\r\n" % (name, value)
    return head + b"\r\n" + body + draw(st.sampled_from([b"", b"", NEXT]))


@settings(max_examples=int(os.environ.get("EXAMPLES", 1500)))
@given(requests(), st.integers(1, 300) | st.just(2**15))
@example(NEXT[:-2] + b"Transfer-Encoding: chunked\r\n\r\n0\r\nTrailing: 1\r\n\r\n", 300)
@example(NEXT + NEXT, len(NEXT) + 2)
def test_the_short_parser_and_the_hand_over_change_nothing(data, first_read):
    with patch.object(WholeRequest, "parse", return_value=False):
        expected = seen_by_app(data, len(data))
    assert seen_by_app(data, first_read) == expected


def test_the_usual_request_does_take_the_short_parser():
    with patch("headroom_runtime.worker.wsgi.parser.get_parser", side_effect=AssertionError):
        assert read_request(NEXT, Socket(b""), CONFIG)[0]["PATH_INFO"] == "/next"
