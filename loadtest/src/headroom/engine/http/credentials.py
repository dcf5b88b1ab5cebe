"""Sends `-H` headers and a URL's credentials to the target alone.

Locust would send a host's credentials with any absolute URL, and both of its clients keep every
header but Authorization and Cookie when a redirect leads to another site.
"""

import re
from collections.abc import Callable
from typing import Any

from headroom.wire.urls import is_within, login, without_login

_ABSOLUTE_URL = re.compile("https?://", re.IGNORECASE)


class Credentials:
    def __init__(self) -> None:
        self.target = ""
        self.headers: dict[str, str] = {}

    def add(self, session: Any, url: str, options: dict[str, Any]) -> None:
        """`options` are the keyword arguments of one request."""
        host, pair = getattr(session, "headroom_login", ("", None))
        if not (self.headers or pair):
            return
        # A path has the origin of its host, which is the same from one request to the next.
        place = session.base_url
        if not url.startswith("/"):
            place = url if _ABSOLUTE_URL.match(url) else f"{place}{url}"
        if self.headers and is_within(place, self.target):
            own = options.get("headers") or {}
            named = {name.lower() for name in own}
            ours = {k: v for k, v in self.headers.items() if k.lower() not in named}
            options["headers"] = {**ours, **own}
        has_own_login = options.get("auth") or getattr(session, "auth", None)
        if pair and not has_own_login and is_within(place, host):
            options["auth"] = pair

    def withdraw(self, url: str, headers: Any) -> None:
        """From a request that has been redirected."""
        if not is_within(url, self.target):
            for name, value in self.headers.items():
                if headers.get(name) == value:
                    del headers[name]


credentials = Credentials()


def keeping_login(init: Callable[..., None]) -> Callable[..., None]:
    """For both clients' sessions."""

    def wrapper(session: Any, base_url: str | None, *args: Any, **kwargs: Any) -> None:
        pair = login(base_url or "")
        init(session, without_login(base_url) if base_url and pair else base_url, *args, **kwargs)
        session.headroom_login = base_url, pair

    return wrapper


def redirecting(redirect: Callable[[Any, int, str], None]) -> Callable[[Any, int, str], None]:
    """For FastHttpUser's request, which is changed in place."""

    def wrapper(request: Any, status: int, location: str) -> None:
        redirect(request, status, location)
        credentials.withdraw(request.full_url, request.headers)

    return wrapper


def rebuilding(rebuild_auth: Callable[[Any, Any, Any], None]) -> Callable[[Any, Any, Any], None]:
    """For HttpUser's session, which makes a new request for each redirect."""

    def wrapper(session: Any, request: Any, reply: Any) -> None:
        credentials.withdraw(request.url, request.headers)
        rebuild_auth(session, request, reply)

    return wrapper
