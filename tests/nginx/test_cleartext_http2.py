"""HTTP/2 with no TLS, as Cloud Run and some proxies send it."""

import os
import socket

import httpx2
import pytest

from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from headroom_runtime.plan import Machine, make_plan
from headroom_runtime.project import Project
from headroom_runtime.serve.servers.nginx import Nginx
from tests.support.projects import ROOT
from tests.support.serving import wait_for
from tests.support.tools import NEWEST, need


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_it_is_served_beside_http1_and_its_clients_are_let_go_in_a_drain(serve):
    need(NEWEST / "sbin/nginx")
    path = f"{NEWEST / 'sbin'}:{os.environ['PATH']}"
    settings = {"MAX_UPLOADS": 1, "DRAIN_DELAY": "4s", "REQUEST_TIMEOUT": 2}
    serve.start(HTTP2_CLEARTEXT="true", PATH=path, **settings)
    assert serve.get("/readyz").status == 200
    url = f"http://127.0.0.1:{serve.port}"
    with httpx2.Client(http1=False, http2=True, base_url=url, timeout=30) as client:
        reply = client.post("/echo/x", content=b"body")
        assert (reply.http_version, reply.json()["url"]) == ("HTTP/2", f"{url}/echo/x")
        assert client.get("/stream?gap=3&count=1").text == "data: 0\n\n"
        with pytest.raises(httpx2.RemoteProtocolError):
            client.get("/broken-stream")
        assert wait_for(lambda: serve.logged("GET /broken-stream 502"))[0]["cut"]

        def body_of_unknown_length():
            yield b"x"
            wait_for(lambda: serve.post("/upload", b"x" * 100_000).status == 503)

        assert client.post("/upload", content=body_of_unknown_length()).json() == {"size": 1}

    with socket.create_connection(("127.0.0.1", serve.port), 10) as idle:
        idle.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\x04\0\0\0\0\0")
        serve.process.terminate()
        frames = b"".join(iter(lambda: idle.recv(4096), b""))
    assert b"\0\0\x08\x07\0" in frames  # GOAWAY
    assert serve.get("/work").status == 200  # still in the delay


def test_an_nginx_that_would_then_refuse_http1_is_named(tmp_path, monkeypatch):
    (old := tmp_path / "nginx").write_text("#!/bin/sh\necho nginx version: nginx/1.24.0 >&2")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = Settings(http2_cleartext=True)
    plan = make_plan(settings, Project(ROOT, "shop:app", "wsgi"), Machine(1, None, 4096, False))
    with pytest.raises(ConfigError, match=r"^HTTP2_CLEARTEXT: .* 1\.25\.1 .*1\.24\.0"):
        Nginx(settings, plan, ROOT)
