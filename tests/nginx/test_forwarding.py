import http.client
import re

import pytest

from tests.support.serving import Reply, send_raw

FORGED = {
    "Host": "example.test:8443",
    "X-Forwarded-For": "203.0.113.9, 198.51.100.7",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Host": "public.test",
    "X-Forwarded-Port": "447",
    "X-Forwarded-Prefix": "/shop",
    "X-Forwarded-Ssl": "on",
    "X-Real-IP": "203.0.113.9",
    "Forwarded": "for=203.0.113.9;proto=https",
    "X_Forwarded_For": "203.0.113.9",
    "SCRIPT_NAME": "/evil",
    "X-Request-Start": "t=1",
}


def get_from(address, serve, path, headers):
    connection = http.client.HTTPConnection("127.0.0.1", serve.port, source_address=(address, 0))
    connection.request("GET", path, headers=headers)
    return Reply.read(connection.getresponse())


def test_by_default_no_forwarded_header_is_believed(running):
    seen = get_from("127.0.0.5", running, "/echo/x", FORGED).json()
    assert (seen["client"], seen["url"]) == ("127.0.0.5", "http://example.test:8443/echo/x")
    assert seen["server"] == ["example.test", 8443]
    assert not re.search(
        "203|public|447|evil|shop|https|ssl",
        str([v for k, v in seen["headers"] if "request" not in k]),
    )


def test_only_trusted_proxies_are_believed(serve):
    serve.start(TRUSTED_PROXIES="127.0.0.2,198.51.100.0/24")
    seen = get_from("127.0.0.2", serve, "/echo/x", FORGED).json()
    assert (seen["client"], seen["url"]) == ("203.0.113.9", "https://public.test:447/shop/echo/x")
    seen = get_from("127.0.0.3", serve, "/echo/x", FORGED).json()
    assert (seen["client"], seen["url"]) == ("127.0.0.3", "http://example.test:8443/echo/x")

    # The client wrote the first address itself; the trusted proxy added the second.
    spoofed = {"X-Forwarded-For": "10.0.0.1, 203.0.113.9"}
    assert get_from("127.0.0.2", serve, "/echo/x", spoofed).json()["client"] == "203.0.113.9"

    proxied = {"Host": "example.test:8443", "X-Forwarded-Proto": "https"}
    redirect = get_from("127.0.0.2", serve, "/folder", proxied)
    assert redirect.headers["Location"] == "https://example.test:8443/folder/"


def test_where_underscores_are_let_in_look_alikes_are_dropped_and_others_kept(serve):
    (serve.folder / "nginx/custom/keys.conf").write_text("underscores_in_headers on;")
    names = ["X_Forwarded_For", "x-forwarded_proto", "X_Real_IP", "X_Request_Start", "SCRIPT_NAME"]
    names += ["X_Request_Token", "Content_Length", "Transfer_Encoding"]
    headers = dict.fromkeys(names, "/forged") | {"api_key": "secret"}
    serve.start()
    for size in (1, 100_000, 300_000):  # WSGI has a parser for small requests, and one for the rest
        seen = serve.post("/echo/x", b"x" * size, headers).json()
        assert (seen["client"], seen["size"]) == ("127.0.0.1", size)
        assert "forged" not in str(seen) and "secret" in dict(seen["headers"]).values()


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
