"""What the workers and nginx.conf agree on."""

import os
import re
from functools import lru_cache
from typing import Any

PROBES = {"/healthz": b'{"status":"alive"}', "/readyz": b'{"status":"ready"}'}

# These give nothing but a reply, so one whose client left while it queued is not run.
READ_ONLY = ("GET", "HEAD")
LARGE_BODY = 100_000  # as in nginx's limits.conf
_VOUCHED_FOR = re.compile(
    "x-forwarded-.*|x-real-ip|x-request-(id|start|token|limit|stream)"
    "|content-(length|type)|transfer-encoding|script-name"
)
# Other proxies' names for the client's address and URL. Some middleware believes each of them,
# and most proxies pass on a client's. `Proxy` would become HTTP_PROXY.
_NEVER_BELIEVED = re.compile(
    "(x-)?forwarded(-(by|server|path|uri|url))?|forwarded-(for|host|proto)"
    "|x-(original|rewrite|envoy-original)-(url|uri|path|host|proto|for|forwarded-.*)"
    "|x-(script-name|scheme|url-scheme|host|http-host-override)|front-end-https"
    "|(x-|x-cluster-)?client-ip|x-(originating-ip|remote-ip|remote-addr)|proxy"
)


def is_forgery(header: str) -> bool:
    """Under `underscores_in_headers on`, a client's X_Forwarded_For could pass for nginx's own."""
    name = header.lower().replace("_", "-")
    is_look_alike = "_" in header and _VOUCHED_FOR.fullmatch(name)
    return bool(is_look_alike or _NEVER_BELIEVED.fullmatch(name))


@lru_cache(64)
def public_address(host_header: str, scheme: str) -> tuple[str, str]:
    """The host and port that the client asked for. A unix socket has neither."""
    if match := re.fullmatch(r"(.*):([0-9]{1,5})", host_header):
        return match[1].strip("[]"), match[2]
    return host_header.strip("[]"), "443" if scheme == "https" else "80"


def has_hung_up(sock: Any) -> bool:
    """An empty write fails once nginx has closed its end, even while input is still unread."""
    try:
        os.write(sock.fileno(), b"")
    except OSError:
        return True
    return False


def probe_headers(body: bytes) -> list[tuple[str, str]]:
    return [("content-type", "application/json"), ("content-length", str(len(body)))]
