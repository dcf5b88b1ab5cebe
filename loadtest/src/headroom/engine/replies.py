"""What a reply says of itself, beyond its status."""

import contextlib
from typing import Any
from urllib.parse import urlsplit

import msgspec

from headroom.engine.lean import LeanResponse

_LARGEST_EXPLANATION = 20_000
_WITHOUT_BODY = (204, 205, 304)


def detail(reply: Any) -> str:
    """The reason that an error's body gives, in the usual JSON forms or as short text."""
    body = reply.content or b""
    if len(body) > _LARGEST_EXPLANATION:
        return ""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if isinstance(said := msgspec.json.decode(body), dict):
            said = next(filter(None, map(said.get, ("detail", "message", "error", "title"))), said)
        if isinstance(said, list):
            return "; ".join(map(_mistake, said))
        return str(said or "")
    text: str = body.decode(errors="ignore").strip()
    return "" if text.startswith("<") else text


def _mistake(item: Any) -> str:
    """One of pydantic's, without the input that it repeats."""
    if isinstance(item, dict) and isinstance(item.get("loc"), list):
        return f"{'.'.join(map(str, item['loc']))}: {item.get('msg')}"
    return str(item)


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
