"""What a reply says of itself, beyond its status."""

from typing import Any
from urllib.parse import urlsplit

from headroom.engine.http.lean import LeanResponse
from headroom.wire.text import without_echoes

_WITHOUT_BODY = (204, 205, 304)


def quoted(text: str, reply: Any) -> str:
    """Text about a reply, without anything that its request carried."""
    for each in (*(getattr(reply, "history", None) or ())[:1], reply):
        if (request := getattr(each, "request", None)) is not None:
            # A locustfile may report the replies of any other client.
            url, headers, body = (getattr(request, n, None) for n in ("url", "headers", "body"))
            text = without_echoes(text, str(url), headers or {}, body)
    return text


def redirected_to(reply: Any) -> str | None:
    if type(reply) is LeanResponse:
        return None
    # HttpUser keeps the earlier replies. FastHttpUser marks its request.
    request = getattr(reply, "request", None)
    if getattr(reply, "history", None) or getattr(request, "unverifiable", False):
        return urlsplit(str(reply.url))._replace(query="", fragment="").geturl()
    return None


def lacks(reply: Any, text: bytes) -> bool:
    """An error fails for its status, and some replies can have no body."""
    status = reply.status_code
    return 0 < status < 400 and status not in _WITHOUT_BODY and text not in (reply.content or b"")
