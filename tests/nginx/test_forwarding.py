import re

import pytest

from tests.support.forwarding import (
    FORGED,
    FROM_THE_PROXY,
    PROXY,
    assert_only_the_proxy_decides,
    seen_from,
    send_from,
)
from tests.support.serving import send_raw


@pytest.mark.threads
def test_by_default_no_forwarded_header_is_believed(running):
    seen = seen_from(PROXY, running, FROM_THE_PROXY | FORGED)
    assert seen == (PROXY, "http://example.test:8443/echo/x", [])
    assert running.get("/echo/x", FROM_THE_PROXY).json()["server"] == ["example.test", 8443]


@pytest.mark.parametrize("host", ["a.test?", "a.test#", "a.test/x", "a.test\\x", "a@b.test"])
def test_a_host_header_cannot_change_the_path_that_a_guard_sees(running, host):
    reply = running.get("/echo/x", {"Host": host})
    assert reply.status == 400 and "malformed" in reply.json()["detail"]


@pytest.mark.threads
def test_a_trusted_proxy_gives_only_the_address_and_the_scheme(serve):
    (serve.folder / "nginx/custom/keys.conf").write_text("underscores_in_headers on;")
    serve.start(TRUSTED_PROXIES=f"{PROXY},198.51.100.0/24", WEB_CONCURRENCY=1)
    assert_only_the_proxy_decides(serve)

    # The client wrote the first value of each list, and trusted proxies added the others.
    lists = {"X-Forwarded-For": "10.0.0.1, 203.0.113.9, 198.51.100.7"}
    lists["X-Forwarded-Proto"] = "https, http"
    seen = seen_from(PROXY, serve, FROM_THE_PROXY | lists)
    assert seen == ("203.0.113.9", "http://example.test:8443/echo/x", [])

    redirect = send_from(PROXY, serve, "/folder", FROM_THE_PROXY | FORGED)
    assert redirect.headers["Location"] == "https://example.test:8443/folder/"


@pytest.mark.threads
def test_the_other_headers_count_once_they_are_named(serve):
    settings = {"TRUSTED_HEADERS": "host,port,prefix", "SCRIPT_NAME": "/echo"}
    serve.start(TRUSTED_PROXIES=PROXY, WEB_CONCURRENCY=1, **settings)

    def url(host, port, prefix):
        given = {"X-Forwarded-Host": host, "X-Forwarded-Port": port, "X-Forwarded-Prefix": prefix}
        client, url, _ = seen_from(PROXY, serve, FROM_THE_PROXY | given)
        assert client == PROXY
        return url

    # A proxy that names a prefix has removed it, so /echo here is a part of the route.
    assert url("public.test", "447", "/shop") == "http://public.test:447/shop/echo/x"
    assert url("a.test, b.test", "1, 2", "/a, /b") == "http://b.test:2/b/echo/x"
    assert url("public.test", "80/forged.test", "/shop") == "http://public.test/shop/echo/x"
    stranger = send_from("127.0.0.3", serve, "/echo/echo/x", FROM_THE_PROXY | FORGED).json()
    assert stranger["url"] == "http://example.test:8443/echo/echo/x"


def test_where_underscores_are_let_in_look_alikes_are_dropped_and_others_kept(serve):
    (serve.folder / "nginx/custom/keys.conf").write_text(
        "underscores_in_headers on; proxy_set_header X-Auth-Target $http_x_original_url;"
    )
    names = ["X_Forwarded_For", "x-forwarded_proto", "X_Real_IP", "X_Request_Start", "SCRIPT_NAME"]
    names += ["X_Request_Token", "Content_Length", "Transfer_Encoding"]
    headers = dict.fromkeys(names, "/forged") | {"api_key": "secret"}
    serve.start()
    for size in (1, 100_000, 300_000):  # WSGI has a parser for small requests, and one for the rest
        seen = serve.post("/echo/x", b"x" * size, headers).json()
        assert (seen["client"], seen["size"]) == ("127.0.0.1", size)
        assert "forged" not in str(seen) and "secret" in dict(seen["headers"]).values()
    renamed = serve.get("/echo/x", {"X-Original-URL": "/a", "X-Forwarded-User": "ada"}).json()
    assert {"x-auth-target": "/a", "x-forwarded-user": "ada"}.items() <= dict(
        renamed["headers"]
    ).items()


def test_an_ipv6_client_and_host_reach_the_app(running):
    assert running.get("/echo/x", {"Host": "[::1]:81"}).json()["server"] == ["::1", 81]


def test_a_client_with_no_host_header_is_served(running):
    seen = send_raw(running.port, b"GET /echo/x HTTP/1.0\r\n\r\n").json()
    assert seen["url"] == f"http://127.0.0.1:{running.port}/echo/x"


@pytest.mark.parametrize(
    ("given", "kept"),
    [("A-z.0_9", True), ("a" * 128, True), ("a" * 129, False), ('a"b', False), ("", False)],
)
def test_a_request_id_is_kept_only_if_it_is_well_formed(running, given, kept):
    reply = running.get("/echo/x", {"X-Request-ID": given})
    (sent,) = reply.headers.get_all("X-Request-ID")
    assert sent == given if kept else re.fullmatch("[0-9a-f]{32}", sent)
    assert ["x-request-id", sent] in reply.json()["headers"]


def test_security_headers_are_defaults_and_no_version_shows(running):
    headers = running.get("/healthz").headers
    assert (headers["X-Content-Type-Options"], headers["X-Frame-Options"]) == (
        "nosniff",
        "SAMEORIGIN",
    )
    assert headers["Referrer-Policy"] and headers["X-Request-ID"]
    own = running.get("/status/200").headers
    assert own.get_all("X-Frame-Options") == ["DENY"]
    assert own.get_all("Server") == ["nginx"]
