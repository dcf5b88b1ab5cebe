"""What a reply says of itself, beyond its status."""

import re
import urllib.request
from typing import Any
from urllib.parse import urljoin, urlsplit

from headroom.wire.text import without_echoes

_WITHOUT_BODY = (204, 205, 304)
_REDIRECTS = (301, 302, 303, 307, 308)
_LOGIN_PAGE = re.compile(r"(?i)\b((log|sign)[-_]?(in|on)|sso|saml2?|authorize|sessions?/new)\b")
_ABOUT_LOGINS = re.compile(r"(?i)(log|sign)[-_]?(in|on|out|off|up)\b|auth\b|sso\b|regist|password")
_PASSWORD_FIELD = re.compile(rb"""(?i)<input\b[^<>]*\btype=["']?password""")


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
    """The page that it led to, or would have if it had been followed."""
    history = getattr(reply, "history", None)
    if reply.status_code in _REDIRECTS:
        return urljoin(str(reply.request.url), str(reply.headers.get("location", "")))
    # In a with-block, FastHttpUser's reply has no history. Its request bears a mark.
    if history or (history is None and reply.request.is_unverifiable()):
        return str(reply.request.url)
    return None


def is_login_page(page: str, asked: str, body: bytes) -> bool:
    """Whether a redirect has turned the request away. A logout may well end at such a page."""
    asked_path = urlsplit(asked).path
    if _ABOUT_LOGINS.search(asked_path) or urlsplit(page).path.rstrip("/") == asked_path.rstrip(
        "/"
    ):
        return False
    return bool(_LOGIN_PAGE.search(page) or _PASSWORD_FIELD.search(body))


def is_turned_away(reply: Any, asked: str) -> bool:
    """Whether a new login could change this reply."""
    if reply.status_code in (401, 403):
        return True
    page = reply.status_code and redirected_to(reply)
    return bool(page and is_login_page(page, asked, b""))


def error_of(reply: Any) -> Exception | None:
    try:
        reply.raise_for_status()
    except Exception as error:
        return error
    return None


def objection(reply: Any, expected: bytes | None, rejected: bytes | None) -> str | None:
    """An error fails for its status, and some replies can have no body."""
    if not 0 < reply.status_code < 400 or reply.status_code in _WITHOUT_BODY:
        return None
    body = reply.content or b""
    if rejected and rejected in body:
        return contains(rejected)
    if expected and expected not in body:
        return f'the body does not contain "{expected.decode()}"'
    return None


def contains(rejected: bytes) -> str:
    return f'the body contains "{rejected.decode()}"'


def is_vouched_for(reply: Any) -> bool:
    """Whether the locustfile has called `success()` on it. Asking would slow a fast reply down."""
    return object.__getattribute__(reply, "__dict__").get("_manual_result") is True
