"""Makes text from servers and users fit to store and show."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

_MASK = "***"
# Masking every "1" or "json" would garble messages and protect nothing.
_SHORTEST_SECRET = 6


def printable(text: str) -> str:
    """One line, without the control characters that steer a terminal or break XML."""
    return "".join(char if char.isprintable() else " " for char in text)


def without_password(text: str) -> str:
    """Masks the password of every URL in the text, or the user name where it stands alone."""
    return re.sub(r"(://)([^/\s:]*:(?!@))?[^/\s?]*@", rf"\1\2{_MASK}@", text)


def basic_credentials(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.username is None:
        return None
    pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return base64.b64encode(pair.encode()).decode()


class Redactor:
    """Removes a run's header values and URL password from text that may echo them."""

    def __init__(self, url: str | None, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url or "")
        password = parts.password or parts.username or ""
        secrets = {password, unquote(password), basic_credentials(url or "") or ""}
        for value in headers.values():
            secrets.update([value, *re.split(r"[\s;,=]+", value)])
        long_enough = (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)
        self._secrets = sorted(long_enough, key=len, reverse=True)

    def __call__(self, text: str, limit: int = 200) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        text = without_password(text)
        return printable(text if len(text) <= limit else text[: limit - 1] + "…")
