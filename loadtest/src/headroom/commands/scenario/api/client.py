"""Sends what a task says, as Locust's client would, and fetches the command's inputs."""

import io
import json
import os
import time
import urllib.request
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from types import SimpleNamespace
from typing import IO, Any, Self
from urllib.parse import urlencode, urljoin, urlsplit

import urllib3

from headroom.commands.scenario.api.effects import path_deletes
from headroom.engine.http.replies import is_login_page
from headroom.engine.streams.events import events_of
from headroom.errors import CannotRun
from headroom.load.machine import tls_context
from headroom.options import interrupt
from headroom.options.settings import Settings
from headroom.wire.text import Redactor, explanation, without_echoes
from headroom.wire.urls import basic_credentials, is_within, origin, without_login

LARGEST_REPLY = 32 * 2**20
MOST_REDIRECTS = 8
FORM = "application/x-www-form-urlencoded"
REFUSED = (401, 403)
HOPELESS = (0, *REFUSED, 405)  # statuses that no other values would change; 0 stands for none
_DONE = (302, 303)  # how a page answers a form that it has accepted
TO_HTTPS = (
    "it redirects to HTTPS, as Django's SECURE_SSL_REDIRECT does; give an https:// URL, or "
    "turn that off for the test"
)
NO_SUCH_HOST = (
    "Django answers so for a host that ALLOWED_HOSTS lacks, so add this one there, or pass "
    "-H 'Host: NAME'"
)


class Unusable(Exception):
    """Why an operation cannot be a task."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.status = status


@dataclass
class Reply:
    """As much of Locust's as a scenario reads. A with-block raises its refusal at the end."""

    url: str
    path: str  # that was asked for
    status_code: int
    headers: Any
    content: bytes = b""
    history: list[str] = field(default_factory=list)
    is_stream: bool = False
    refusal: Unusable | None = None

    @property
    def request(self) -> Self:
        return self

    @property
    def is_html(self) -> bool:
        return "html" in self.headers.get("Content-Type", "")

    def json(self) -> Any:
        try:
            return json.loads(self.content)
        except (ValueError, RecursionError):
            return None

    def success(self) -> None:
        self.refusal = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.refusal:
            raise self.refusal


class Client:
    def __init__(self, settings: Settings) -> None:
        self.url, self.settings = (settings.url or "").partition("?")[0].rstrip("/"), settings
        self.base_url = without_login(self.url)
        self.mount = urlsplit(self.url).path
        self.redact = Redactor(settings.url, settings.headers)
        self.client = SimpleNamespace(cookiejar=None)  # so no task may lean on another's cookies
        self.last: Any = None
        self.sent: Counter[str] = Counter()  # the successes, by their names
        self.login_pages: dict[str, None] = {}  # that requests were redirected to
        self.get, self.head, self.post, self.put, self.patch, self.delete = (
            partial(self.request, verb)
            for verb in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
        )
        trusted = os.environ.get("SSL_CERT_FILE") or None
        try:
            context = tls_context(settings.insecure, trusted)
        except OSError as error:
            raise CannotRun(f"SSL_CERT_FILE: cannot use {trusted}: {_cause(error)}") from None
        self._pool = urllib3.PoolManager(
            ssl_context=context, cert_reqs=context.verify_mode, timeout=settings.timeout
        )
        urllib3.disable_warnings()  # about --insecure

    def request(
        self, method: str, path: str, name: str = "", catch_response: bool = False, **options: Any
    ) -> Reply:
        """Raises Unusable unless it succeeds. Redirects are followed, within the service."""
        asked = f"{method} {name or path.partition('?')[0]}"
        try:
            reply = self.last = self._follow(method, path, asked, **options)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise Unusable(f"{asked} got no reply: {_cause(error)}") from None
        if not reply.refusal:
            self.sent[asked] += 1
        elif not catch_response:
            raise reply.refusal
        return reply

    def _follow(
        self, method: str, target: str, asked: str, allow_redirects: bool = True, **options: Any
    ) -> Reply:
        url, path, history = self.base_url + target, target.partition("?")[0], list[str]()
        body, headers = _encoded(**options)
        deadline = time.monotonic() + self.settings.timeout
        for _ in range(MOST_REDIRECTS):
            with self._send(method, url, headers, body) as raw:
                reply = Reply(url, path, raw.status, raw.headers, history=history)
                _read(raw, reply, deadline)
            if location := raw.get_redirect_location():
                history, url = [*history, url], urljoin(url, location)
            if (location or history) and is_login_page(url, path, reply.content):
                page = urlsplit(url).path.removeprefix(self.mount)
                if origin(url) == origin(self.url):
                    self.login_pages[page] = None
                else:
                    page = f"{urlsplit(url).hostname}{page}"
                reply.refusal = Unusable(f"it redirects to a login page, {page}", 401)
            elif reply.status_code >= HTTPStatus.BAD_REQUEST:
                said = without_echoes(explanation(raw.status, reply.content), url, headers, body)
                reply.refusal = Unusable(f"{asked} gave {raw.status} {said}".strip(), raw.status)
            elif location and not allow_redirects and raw.status not in _DONE:
                self._check_redirect(url, path)
                reply.refusal = Unusable(f"{asked} gave {raw.status}, so it has moved", raw.status)
            elif location and allow_redirects:
                self._check_redirect(url, path)
                if raw.status < HTTPStatus.TEMPORARY_REDIRECT and method != "HEAD":
                    method, body = "GET", None
                continue
            return reply
        raise Unusable("it redirects without end")

    def _check_redirect(self, url: str, path: str) -> None:
        there = urlsplit(url)
        if origin(url) != origin(self.url):
            is_same_page = there.path == self.mount + path and self.url.startswith("http:")
            if is_same_page and there.scheme == "https":
                raise Unusable(TO_HTTPS)
            raise Unusable(f"it redirects to another site, {there.hostname}")
        if path_deletes(there.path.removeprefix(self.mount)) and not path_deletes(path):
            raise Unusable("it redirects to a path that may delete something")

    def open(self, url: str) -> IO[bytes]:
        """Raises Unusable for an error status."""
        try:
            for _ in range(MOST_REDIRECTS):
                raw = self._send("GET", url, {})
                location = raw.get_redirect_location()
                if not location or is_within(url, self.url) > is_within(
                    urljoin(url, location), self.url
                ):
                    break
                raw.close()
                url = urljoin(url, location)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise CannotRun(self.redact(f"cannot reach {url}: {_cause(error)}")) from None
        if raw.status != HTTPStatus.OK:
            raw.close()
            raise Unusable(self.redact(f"{url} answers {raw.status}"), raw.status)
        raw.auto_close = False
        return io.BufferedReader(raw)

    def _send(self, method: str, url: str, headers: dict[str, str], body: Any = None) -> Any:
        interrupt.pause(0)
        is_own = is_within(url, self.url)
        # On a new connection, no reply waits for a delayed ACK or meets an idle one's closing.
        sent = urllib3.HTTPHeaderDict({"Accept": "*/*", "Connection": "close"})
        if login := basic_credentials(url) or (is_own and basic_credentials(self.url)):
            sent["Authorization"] = f"Basic {login}"
        sent.update(self.settings.headers if is_own else {})
        sent.update(headers)
        jar, request = self.client.cookiejar, urllib.request.Request(without_login(url))
        if jar:
            jar.add_cookie_header(request)
            sent.update(request.unredirected_hdrs)
        raw = self._pool.urlopen(
            method,
            request.full_url,
            body=body,
            headers=sent,
            redirect=False,
            retries=False,
            preload_content=False,
        )
        if jar is not None:
            jar.extract_cookies(raw, request)
        return raw


def _encoded(
    headers: dict[str, str] | None = None, data: Any = None, stream: bool = False, **more: Any
) -> tuple[Any, dict[str, str]]:
    usual = {}
    if "json" in more:
        data = json.dumps(more["json"])
        usual = dict.fromkeys(("Content-Type", "Accept"), "application/json")
    elif isinstance(data, dict):
        data, usual = urlencode(data, doseq=True), {"Content-Type": FORM}
    return data.encode() if isinstance(data, str) else data, usual | (headers or {})


def _read(raw: Any, reply: Reply, deadline: float) -> None:
    """An event stream may be endless, so it is read up to its first event."""
    events = events_of(raw.headers.get("Content-Type", ""), "Content-Length" in raw.headers)
    content, reply.is_stream = bytearray(), bool(events)
    while piece := raw.read1(2**16, decode_content=True):
        content += piece
        if events and events.is_in(piece):
            break
        if len(content) > LARGEST_REPLY or time.monotonic() > deadline:
            if events:
                raise Unusable("it is an event stream, and sent no event within 10 s")
            raise Unusable("its reply does not end within 10 s and 32 MB")
    reply.content = bytes(content)


def _cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or str(error)
