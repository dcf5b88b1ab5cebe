"""Makes text from servers and users fit to store and show."""

import base64
import contextlib
import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from headroom.wire.urls import MASK, basic_credentials, masked_url

# The variable that holds the password of a scenario's account.
PASSWORD = "HEADROOM_PASSWORD"
# A shorter value is masked only where it is a whole word, and only in what a request brought back.
_SHORTEST_SECRET = 6
# Masking every "0" would garble messages and protect nothing.
_SHORTEST_WORD = 3
_ORDINARY_HEADERS = ("accept", "content-", "connection", "host", "user-agent")
_LARGEST_BODY = 100_000
_LARGEST_EXPLANATION = 20_000
_REASON_KEYS = ("detail", "message", "error", "errors", "title")
_URL_LIKE = re.compile(r"://|/[^/?]*\?.|[?&;#][^=?&;#]+=.")
# How the clients refuse a header, such as a token with its file's newline. No request is made.
_REFUSED_HEADER = re.compile(
    r"""(?i)(header (?:value: |part \(|field \S+: ))b?(['"])(?:\\.|[^\\])*?\2"""
)
_PUNCTUATION = ".,:;)'\""


def printable(text: str) -> str:
    """One line, without the control characters that steer a terminal or break XML."""
    return "".join(char if char.isprintable() else " " for char in text)


def masked(text: str) -> str:
    """Masks the credentials and the query's values of every URL in the text."""

    def mask(match: re.Match[str]) -> str:
        word = match[0].rstrip(_PUNCTUATION)
        if _URL_LIKE.search(word):
            return masked_url(word) + match[0][len(word) :]
        return match[0]

    return re.sub(r"\S+", mask, _REFUSED_HEADER.sub(rf"\1{MASK}", text))


class Redactor:
    """Removes a run's header values and URL password from text that may echo them."""

    def __init__(self, url: str | None, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url or "")
        password = parts.password or parts.username or ""
        secrets = {password, unquote(password), basic_credentials(url or "") or ""}
        for value in headers.values():
            secrets.update(_header_parts(value))
        self._secrets = _spellings(each for each in secrets if len(each) >= _SHORTEST_SECRET)

    def hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return masked(text)

    def __call__(self, text: str, limit: int = 200) -> str:
        text = self.hide(text)
        return printable(text if len(text) <= limit else text[: limit - 1] + "…")


def without_echoes(text: str, url: str, headers: Mapping[str, Any], body: object) -> str:
    """Masks all that one request carried, in its reply or in an error about it."""
    sent = {*_form_values(url.partition("?")[2]), *_body_values(body)}
    for name, value in headers.items():
        if not name.lower().startswith(_ORDINARY_HEADERS):
            text_value = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            sent.update(_header_parts(text_value))
    return without(text, sent)


def without(text: str, secrets: Iterable[str]) -> str:
    for secret in _spellings(each for each in secrets if len(each.strip()) >= _SHORTEST_WORD):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
        elif secret in text:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    return text


def _spellings(secrets: Iterable[str]) -> list[str]:
    """As a server or an exception may write them, the longest first."""
    found = set()
    for each in secrets:
        found |= {each, json.dumps(each)[1:-1], repr(each)[1:-1], html.escape(each)}
        found |= {encode(each, safe="", errors="replace") for encode in (quote, quote_plus)}
    return sorted(found, key=len, reverse=True)


def _header_parts(value: str) -> Iterator[str]:
    yield from (value, *re.split(r'[\s;,="]+', value))
    if value.startswith("Basic "):
        with contextlib.suppress(ValueError):
            yield from base64.b64decode(value.split()[-1]).decode("latin-1").split(":", 1)


def _form_values(form: str) -> Iterator[str]:
    for pair in form.split("&"):
        value = pair.split("=", 1)[-1]
        yield from (value, unquote(value), unquote_plus(value))


def _body_values(body: object) -> Iterator[str]:
    if isinstance(body, str | bytes) and len(body) <= _LARGEST_BODY:
        text = body if isinstance(body, str) else body.decode(errors="replace")
        try:
            yield from _leaves(json.loads(text))
        except (ValueError, RecursionError):
            yield from _form_values(text)
            yield from re.findall(r"\r\n\r\n(.+)\r\n--", text)  # the fields of a multipart form


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif isinstance(value, str) or len(str(value)) >= _SHORTEST_SECRET:
        yield str(value)


def explanation(status: int, body: bytes) -> str:
    """The reason that an error's body gives, in the usual JSON forms or as one line of text.

    A 500's body is an exception's own words, which may hold rows and keys. They are in its log.
    """
    if status < 400 or status == 500 or len(body) > _LARGEST_EXPLANATION:
        return ""
    try:
        return _reason(json.loads(body))
    except (ValueError, RecursionError):
        text = body.decode(errors="ignore").strip()
        return "" if text.startswith(("<", "{", "[")) or "\n" in text else text


def _reason(said: Any) -> str:
    """Never a whole object, whose other fields may be anything."""
    if isinstance(said, list):
        return "; ".join(filter(None, map(_reason, said)))
    if not isinstance(said, dict):
        return said if isinstance(said, str) else ""
    if isinstance(said.get("loc"), list):  # pydantic's, without the input that it repeats
        return f"{'.'.join(map(str, said['loc']))}: {said.get('msg')}"
    return next(filter(None, (_reason(said.get(key)) for key in _REASON_KEYS)), "")
