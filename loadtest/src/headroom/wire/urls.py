"""Where a URL leads, and how to show it without its secrets."""

import base64
import functools
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

MASK = "***"
Origin = tuple[str, str | None, int | None]

_USUAL_PORTS = {"http": 80, "https": 443}
# As in name="/blog?id=[id]", which is how Locust's manual groups URLs.
_PLACEHOLDER = re.compile(r"\[[a-z_]+\]|\{[a-z_]*\}|<[a-z_]+>")


@functools.lru_cache(256)
def origin(url: str) -> Origin:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or _USUAL_PORTS.get(parts.scheme)
    except ValueError:  # the request will fail for it, too
        return "", None, None


def is_within(url: str, target: str) -> bool:
    """Whether it has the target's origin, or is the same site over HTTPS."""
    there, (scheme, host, port) = origin(url), origin(target)
    return there == (scheme, host, port) or (port == 80 and there == ("https", host, 443))


def login(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    if parts.username is None:
        return None
    return unquote(parts.username), unquote(parts.password or "")


def basic_credentials(url: str) -> str | None:
    pair = login(url)
    return pair and base64.b64encode(":".join(pair).encode()).decode()


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def masked_url(url: str) -> str:
    """A user name is masked too, as many APIs take their key there."""
    url = re.sub(r"://[^/?]*@", f"://{MASK}@", url)
    start, *rest = re.split(r"([?&#]|;(?=\w+=))", url)
    # Before a "?", these marks may be an ordinary part of a name.
    is_query = False
    for mark, part in zip(rest[::2], rest[1::2], strict=True):
        is_query |= mark == "?" or "=" in part
        start += mark + (_masked_pair(part) if is_query and part else part)
    return start


def _masked_pair(pair: str) -> str:
    name, _, value = pair.partition("=")
    if _PLACEHOLDER.fullmatch(value):
        return pair
    return f"{name}={MASK}" if value.strip("=") else MASK


def route_name(name: str, with_limits: Iterable[str]) -> str:
    """Masked. One that has limits of its own is numbered, or it would merge with its like."""
    if (shown := masked_url(name)) == name:
        return name
    numbers = (n for n, each in enumerate(with_limits, 1) if _address(each) == _address(name))
    return f"{shown} ({number})" if (number := next(numbers, 0)) else shown


def _address(name: str) -> str:
    return re.sub(r"^[A-Z]+ ", "", name)
