"""A drain or a reload changes nothing about what is reachable."""

import signal

import pytest

from tests.support.serving import wait_for

pytestmark = pytest.mark.parametrize("framework", ["flask"], indirect=True)

CUSTOM = """
location /private/ { internal; return 200 secret; }
location /echo/private/ { internal; include app.conf; }
location /echo/denied/ { deny all; include app.conf; }
location /echo/limited/ { set $route limited; limit_conn per_route 4; include app.conf; }
location /echo/guarded/ { auth_request /guard; try_files /nothing @app; }
location = /guard { internal; return 204; }
location /echo/named/ { try_files /nothing @app; }
location /echo/large/ { client_max_body_size 1m; include app.conf; }
location /moved/ { rewrite ^ /private/ last; }
location @app { include app.conf; }
"""
FALLBACK = "location /echo/fallback/ { error_page 404 = @app; return 404; }"
REFUSED = {"/echo/denied/x": 403} | dict.fromkeys(
    [
        *("/private/", "/%70rivate/", "//private/x", "/echo/../private/", "/echo/private/x"),
        *("/.headroom/500", "/.headroom/502", "/.headroom/error", "/.headroom/closing", "/guard"),
    ],
    404,
)
BY_THE_APP = ["/echo/a%2Fb%3F%20?x=%20", "/echo/limited/x", "/echo/named/x", "/echo/guarded/x"]


def look(serve, paths):
    bodies = {path: bytes(2000 if "large" in path else 4) for path in paths}
    replies = {path: serve.post(path, bodies[path], {"X-Request-ID": "same"}) for path in paths}
    return replies, {
        path: (reply.status, reply.json()["url"] if b'"url"' in reply.body else reply.body)
        for path, reply in replies.items()
    }


@pytest.mark.parametrize("fallback", ["", FALLBACK])
@pytest.mark.either_framework
def test_the_same_paths_give_the_same_replies_in_a_reload_and_a_drain(serve, fallback):
    serve.start(DRAIN_DELAY="60s", WEB_CONCURRENCY=1, MAX_BODY_SIZE="1k")
    (serve.folder / "nginx/custom/mine.conf").write_text(CUSTOM + fallback)
    serve.reload()
    paths = [*REFUSED, *BY_THE_APP, "/moved/", "/echo/large/x", "/echo/fallback/x"]
    _, usual = look(serve, paths)
    assert {path: status for path, (status, _) in usual.items() if status != 200} == REFUSED

    (serve.folder / "nginx/custom/more.conf").write_text("# a change")
    serve.process.send_signal(signal.SIGHUP)
    wait_for(lambda: serve.get("/work").headers["Connection"] == "close")
    assert look(serve, paths)[1] == usual

    serve.process.terminate()
    wait_for(lambda: serve.get("/readyz").status == 503 and list(serve.temp.glob("*/closing")))
    replies, draining = look(serve, paths)
    assert draining == usual
    let_go = BY_THE_APP[:1] if fallback else BY_THE_APP
    assert {replies[path].headers["Connection"] for path in let_go} == {"close"}
