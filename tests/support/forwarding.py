"""Headers that a client can send through a proxy, and what an app then sees."""

import http.client

from tests.support.serving import Reply

PROXY = "127.0.0.2"
# What ingress-nginx or an ALB writes, whatever the client sent.
FROM_THE_PROXY = {
    "Host": "example.test:8443",
    "X-Forwarded-For": "10.0.0.1, 203.0.113.9",
    "X-Forwarded-Proto": "https",
}
PASSED_ON = """
    X-Forwarded-Ssl X-Forwarded-Scheme X-Forwarded-Protocol X-Forwarded-Server X-Forwarded-Uri
    X-Forwarded-Path Forwarded Forwarded-For X-Real-IP X-Client-IP Client-IP X-Cluster-Client-IP
    X-Original-URL X-Original-URI X-Rewrite-URL X-Original-Forwarded-For X-Envoy-Original-Path
    X-Script-Name X-Scheme X-Url-Scheme X-Host Front-End-Https Proxy SCRIPT_NAME
    X-Request-Start X-Request-Token X-Request-Limit
"""
FORGED = dict.fromkeys(PASSED_ON.split(), "/forged") | {
    "X-Forwarded-Host": "forged.test",
    "X-Forwarded-Port": "447",
    "X-Forwarded-Prefix": "/forged",
}
FORGED |= {name.replace("-", "_"): value for name, value in FORGED.items()}
FORGED |= {"X_Forwarded_For": "/forged", "X_Request_ID": "/forged"}


def send_from(address, serve, path, headers, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", serve.port, source_address=(address, 0))
    connection.request("POST" if body else "GET", path, body, headers)
    return Reply.read(connection.getresponse())


def seen_from(address, serve, headers, body=None):
    """The client's address and the URL that the app saw, and the names of forged headers."""
    seen = send_from(address, serve, "/echo/x", headers, body).json()
    forged = [name for name, value in seen["headers"] if "forged" in value or value == "447"]
    return seen["client"], seen["url"], forged


def assert_only_the_proxy_decides(serve):
    """For a service with PROXY in TRUSTED_PROXIES, and the default TRUSTED_HEADERS."""
    assert serve.get("/echo/x", {"Host": "example.test?"}).status == 400
    for body in (None, b"x" * 300_000):  # WSGI has a parser for small requests, and one for others
        seen = seen_from(PROXY, serve, FROM_THE_PROXY | FORGED, body)
        assert seen == ("203.0.113.9", "https://example.test:8443/echo/x", [])
        seen = seen_from("127.0.0.3", serve, FROM_THE_PROXY | FORGED, body)
        assert seen == ("127.0.0.3", "http://example.test:8443/echo/x", [])
