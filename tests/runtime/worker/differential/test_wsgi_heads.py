"""A WSGI reply has the headers that gunicorn's own writer would pass on."""

from unittest.mock import Mock

from gunicorn.http.wsgi import Response
from hypothesis import given
from hypothesis import strategies as st

from headroom_runtime.worker.wsgi.reply import Reply

HEADERS = [
    *(("Upgrade", "websocket"), ("Upgrade", "h2c"), ("Connection", "close"), ("TE", "trailers")),
    *(("Transfer-Encoding", "gzip"), ("Proxy-Authenticate", "Basic"), ("Keep-Alive", "5")),
    *(("Server", "app"), ("Date", "today"), ("Content-Length", "2"), ("X-Own", " caf\xe9\t")),
]
OUR_FRAMING = ("transfer-encoding: chunked", "x-accel-buffering: no", "")


@given(
    st.sampled_from(["GET", "HEAD"]),
    st.sampled_from(["200 OK", "204 No Content", "304 Not Modified", "426 Upgrade Required"]),
    st.lists(st.sampled_from(HEADERS), unique=True),
)
def test_the_same_headers_are_kept_and_the_body_is_framed_alike(method, status, headers):
    theirs = Response(Mock(method=method, version=(1, 1)), None, None)
    theirs.start_response(status, headers)
    ours = Reply()
    ours.method, ours.note_route = method, Mock()
    ours.start_response(status, headers)

    _, *lines = ours.head.text.decode("latin-1").split("\r\n")
    assert [x for x in lines if x not in OUR_FRAMING] == list(map(": ".join, theirs.headers))
    assert (ours.head.is_chunked, ours.head.length) == (theirs.chunked, theirs.response_length)
