"""Sends what a task says, as Locust's client would, and fetches the command's inputs."""

import io
import json
import time
from functools import partial
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from headroom.commands.scenario.api.effects import path_deletes
from headroom.errors import CannotRun
from headroom.options import interrupt
from headroom.options.settings import Settings
from headroom.wire.text import Redactor, explanation, without_echoes
from headroom.wire.urls import is_within, origin

LARGEST_REPLY = 32 * 2**20
MOST_REDIRECTS = 8
HOPELESS = (0, 401, 403, 405)  # statuses that no other values would change; 0 stands for none


class Unusable(Exception):
    """Why an operation cannot be a task."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.status = status


class Client:
    def __init__(self, settings: Settings) -> None:
        self.url, self.settings = (settings.url or "").partition("?")[0].rstrip("/"), settings
        self.redact = Redactor(settings.url, settings.headers)
        self.last: Any = None
        self.get, self.head, self.post, self.put, self.patch, self.delete = (
            partial(self.request, verb)
            for verb in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
        )
        urllib3.disable_warnings()  # about --insecure

    def request(self, method: str, path: str, name: str = "", **options: Any) -> Any:
        """Raises Unusable unless it succeeds. Redirects are followed, within the service."""
        url, deadline = self.url + path, time.monotonic() + self.settings.timeout
        mount = urlsplit(self.url).path
        asked, path = f"{method} {name or path}", path.partition("?")[0]
        try:
            for _ in range(MOST_REDIRECTS):
                with self._send(method, url, **options) as reply:
                    if not reply.is_redirect:
                        self.last = Reply(reply, path, _content(reply, deadline, asked))
                        return self.last
                url = urljoin(url, reply.headers["Location"])
                if origin(url) != origin(self.url):
                    raise Unusable(f"it redirects to another site, {urlsplit(url).hostname}")
                if path_deletes(urlsplit(url).path.removeprefix(mount)) and not path_deletes(path):
                    raise Unusable("it redirects to a path that may delete something")
                if reply.status_code < 307 and method != "HEAD":
                    method, options = "GET", {}
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise Unusable(f"{asked} got no reply: {_cause(error)}") from None
        raise Unusable("it redirects without end")

    def open(self, url: str) -> IO[bytes]:
        """Raises Unusable for an error status."""
        try:
            reply = self._send("GET", url, follow=not is_within(url, self.url))
        except OSError as error:
            raise CannotRun(self.redact(f"cannot reach {url}: {_cause(error)}")) from None
        if reply.status_code != 200:
            reply.close()
            raise Unusable(self.redact(f"{url} answers {reply.status_code}"))
        reply.raw.decode_content, reply.raw.auto_close = True, False
        return io.BufferedReader(reply.raw)

    def _send(self, method: str, url: str, follow: bool = False, **options: Any) -> Any:
        interrupt.pause(0)
        own = self.settings.headers if is_within(url, self.url) else {}
        with requests.Session() as session:  # no task may lean on another's cookies
            session.trust_env, session.verify = False, not self.settings.insecure
            options["headers"] = options.get("headers", {}) | own
            options |= {"timeout": self.settings.timeout, "allow_redirects": follow}
            return session.request(method, url, stream=True, **options)


class Reply:
    """As much of Locust's as a scenario reads."""

    def __init__(self, reply: Any, path: str, content: bytes) -> None:
        self.status_code, self.headers, self.url = reply.status_code, reply.headers, reply.url
        self.path, self.content = path, content

    def json(self) -> Any:
        try:
            return json.loads(self.content)
        except ValueError:
            return None


def _content(reply: Any, deadline: float, request: str) -> bytes:
    if reply.headers.get("Content-Type", "").startswith("text/event-stream"):
        raise Unusable("it is an event stream, which never ends and so cannot be timed")
    content = bytearray()
    while piece := reply.raw.read1(2**16, decode_content=True):
        content += piece
        if len(content) > LARGEST_REPLY or time.monotonic() > deadline:
            raise Unusable("its reply does not end within 10 s and 32 MB")
    if reply.status_code >= 400:
        sent, text = reply.request, explanation(reply.status_code, bytes(content))
        text = without_echoes(text, sent.url, sent.headers, sent.body)
        raise Unusable(f"{request} gave {reply.status_code} {text}".strip(), reply.status_code)
    return bytes(content)


def _cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or str(error)
