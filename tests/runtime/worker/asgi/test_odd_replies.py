"""Whatever an ASGI app sends, the next request on nginx's connection gets its own reply."""

import http.client

import pytest

from tests.support.projects import installed
from tests.support.serving import Serve, wait_for


@pytest.fixture(scope="module")
def odd(shared_folder, tmp_path_factory):
    serve = Serve(installed(shared_folder, "fastapi"), "fastapi", tmp_path_factory.mktemp("odd"))
    yield serve.start(APP_MODULE="fastapi_app:odd", WEB_CONCURRENCY=1)
    serve.close()


def outcome(serve, path):
    try:
        reply = serve.post(path, b"")  # nginx would try a GET twice
    except http.client.HTTPException:
        return "cut off"
    assert "x-forged" not in reply.headers
    if reply.status == 200:
        return reply.body
    assert reply.json()["request_id"] == reply.headers["X-Request-ID"]
    return reply.status


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("mutable", b"body"),
        ("close", b"body"),
        ("late-end", b"body"),
        ("silent", 500),
        ("exit", 500),
        ("crash-after-start", 500),
        ("split-value", 502),
        ("split-name", 502),
        ("negative", 502),
        ("short", "cut off"),
        ("long", "cut off"),
        ("text", "cut off"),
    ],
)
def test_an_odd_reply_is_passed_on_or_shown_to_have_failed(odd, kind, expected):
    workers, errors = odd.family("gunicorn"), len(odd.logged("the app raised"))
    assert outcome(odd, f"/{kind}") == expected
    assert odd.post("/usual", b"next").body == b"body"
    wait_for(lambda: odd.metric("http_requests_in_flight") == 0)
    wait_for(lambda: len(odd.logged("the app raised")) == errors + (expected != b"body"))
    assert odd.family("gunicorn") == workers
