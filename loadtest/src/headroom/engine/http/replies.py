"""What a reply says of itself, beyond its status."""

import urllib.request
from typing import Any
from urllib.parse import urlsplit

from headroom.wire.text import without_echoes

_WITHOUT_BODY = (204, 205, 304)


def quoted(text: str, reply: Any) -> str:
    """Text about a reply, without anything that its request carried."""
    for each in (*(getattr(reply, "history", None) or ())[:1], reply):
        request = getattr(each, "request", None)
        if isinstance(request, urllib.request.Request):  # as FastHttpUser's is
            text = without_echoes(text, request.full_url, request.headers or {}, request.data)
        elif request is not None:
            # A locustfile may report the replies of any other client.
            url, headers, body = (getattr(request, n, None) for n in ("url", "headers", "body"))
            text = without_echoes(text, str(url), headers or {}, body)
    return text


def redirected_to(reply: Any) -> str | None:
    history = getattr(reply, "history", None)
    # In a with-block, FastHttpUser's reply has no history. Its request bears a mark.
    if history or (history is None and reply.request.is_unverifiable()):
        return urlsplit(str(reply.url))._replace(query="", fragment="").geturl()
    return None


def error_of(reply: Any) -> Exception | None:
    try:
        reply.raise_for_status()
    except Exception as error:
        return error
    return None


def lacks(reply: Any, text: bytes) -> bool:
    """An error fails for its status, and some replies can have no body."""
    status = reply.status_code
    return 0 < status < 400 and status not in _WITHOUT_BODY and text not in (reply.content or b"")
