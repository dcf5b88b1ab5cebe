"""Accounts, their logins, and a pool of logins that all users share."""

import copy
import itertools
import os
import secrets
import time
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partialmethod
from http import HTTPStatus
from http.cookiejar import CookieJar, DefaultCookiePolicy
from threading import Lock
from typing import Any, Self
from urllib.parse import unquote

from headroom.engine.http.replies import is_turned_away
from headroom.helpers.pages import CSRF, csrf_fields, hidden_fields
from headroom.wire.text import PASSWORD

# Django's and Flask's, Rails's, and Angular's.
_CSRF_HEADERS = ("X-CSRFToken", "X-CSRF-Token", "X-XSRF-Token")
# A session that is refused at a lower age, in seconds, has not expired: the service has lost it.
_YOUNG = 1.0


@dataclass(eq=False)
class Account:
    name: str = ""
    email: str = ""
    password: str = field(default="", repr=False)
    ids: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))

    @property
    def basic(self) -> str:
        return f"Basic {b64encode(f'{self.name}:{self.password}'.encode()).decode()}"

    @classmethod
    def given(cls, name: str) -> Self:
        if not (password := os.environ.get(PASSWORD)):
            raise RuntimeError(f"set {PASSWORD} to the password of {name}")
        return cls(name, name, password)

    @classmethod
    def invented(cls) -> Self:
        name = f"load{secrets.token_hex(5)}"
        return cls(name, f"{name}@example.com", new_password())


def new_password() -> str:
    return f"Aa1!{secrets.token_hex(8)}"


class _Verbs:
    def request(self, method: str, url: str, **options: Any) -> Any:
        raise NotImplementedError

    def _send(self, method: str, url: str, **options: Any) -> Any:
        return self.request(method, url, **options)

    get, head = partialmethod(_send, "GET"), partialmethod(_send, "HEAD")
    post, put = partialmethod(_send, "POST"), partialmethod(_send, "PUT")
    patch, delete = partialmethod(_send, "PATCH"), partialmethod(_send, "DELETE")


class Session(_Verbs):
    """Sends through a FastHttpUser's client, with the headers and cookies of one login."""

    def __init__(self, client: Any, account: Account | None = None) -> None:
        self.client, self.account = client, account or Account()
        self.headers: dict[str, str] = {}
        self.refresh_token = ""
        # A service that expects TLS from its balancer is often loaded without it.
        self.cookies = CookieJar(DefaultCookiePolicy(secure_protocols=("http", "https")))
        self._csrf: dict[str, str] = {}

    def request(self, method: str, url: str, **options: Any) -> Any:
        headers = self.headers | options.pop("headers", {})
        if method not in ("GET", "HEAD") and (token := self._csrf_token()):
            if not any(map(CSRF.search, headers)):
                headers |= dict.fromkeys(_CSRF_HEADERS, token)
            headers["Referer"] = self.client.base_url + url
            if isinstance(options.get("data"), dict):
                options["data"] = dict.fromkeys(self._csrf, token) | options["data"]
        agent = self.client.client
        users_own, agent.cookiejar = agent.cookiejar, self.cookies
        try:
            return self.client.request(method, url, headers=headers, **options)
        finally:
            agent.cookiejar = users_own

    def form(self, page: Any, path: str = "") -> dict[str, str]:
        """The hidden fields of a page's form for this path. Later writes use its CSRF token."""
        self._csrf.update(csrf_fields(page))
        return hidden_fields(page, path)

    def _csrf_token(self) -> str:
        """A cookie's comes first, as a login may have replaced that of its page."""
        named = [each for each in self.cookies if CSRF.search(each.name)]
        in_cookies = (unquote(each.value or "") for each in named if "refresh" not in each.name)
        return next(itertools.chain(in_cookies, self._csrf.values()), "")


Step = Callable[[Session], object]


class _Login:
    """One place in a pool. Its session is replaced when it expires."""

    def __init__(self, session: Session, log_in: Step) -> None:
        log_in(session)
        self.session, self._log_in, self._lock = session, log_in, Lock()
        self._began, self.least_age = time.monotonic(), _YOUNG

    def may_have_expired(self, used: Session) -> bool:
        return used is not self.session or time.monotonic() > self._began + self.least_age

    def renew(self, used: Session, client: Any) -> None:
        with self._lock:
            if used is self.session:
                self._log_in(session := Session(client, used.account))
                self.session, self._began = session, time.monotonic()


class Shared(_Verbs):
    """One user's way to a session of the pool."""

    def __init__(self, login: _Login, client: Any) -> None:
        self._login, self._client = login, client
        self.account = login.session.account
        self.ids = self.account.ids
        self._last_used = self._read_form = login.session

    def request(self, method: str, url: str, **options: Any) -> Any:
        """If the session has expired, it logs in and sends again. Only that reply is judged."""
        login, used = self._login, self._login.session
        if options.get("catch_response"):  # the caller judges it
            return self._through(used, method, url, **options)
        with self._through(used, method, url, catch_response=True, **options) as reply:
            if not (is_turned_away(reply, url) and login.may_have_expired(used)):
                return reply
            reply.success()
        login.renew(used, self._client)
        with self._through(login.session, method, url, catch_response=True, **options) as reply:
            if reply.status_code == HTTPStatus.FORBIDDEN:  # so a new login is no cure
                login.least_age *= 2
        return reply

    def form(self, page: Any, path: str = "") -> dict[str, str]:
        self._read_form = self._last_used
        return self._last_used.form(page, path)

    def _through(self, session: Session, method: str, url: str, **options: Any) -> Any:
        if session is not self._read_form and isinstance(fields := options.get("data"), dict):
            # The form's token has ended with the session that read it.
            options["data"] = {name: fields[name] for name in fields if not CSRF.search(name)}
        self._last_used, own = session, copy.copy(session)
        own.client = self._client
        return own.request(method, url, **options)


class Pool:
    """`size` sessions of one account, or with `sign_up`, of a new account each."""

    def __init__(
        self, size: int, log_in: Step, account: Account | None = None, sign_up: Step | None = None
    ) -> None:
        self._size, self._log_in, self._sign_up = size, log_in, sign_up
        self._account = account or Account()
        self._logins: list[_Login] = []
        self._turns, self._lock = itertools.count(), Lock()

    def all(self, client: Any) -> list[Shared]:
        """The first call logs in."""
        with self._lock:
            while len(self._logins) < self._size:
                account = Account.invented() if self._sign_up else self._account
                if self._sign_up:
                    self._sign_up(Session(client, account))
                self._logins.append(_Login(Session(client, account), self._log_in))
        return [Shared(login, client) for login in self._logins]

    def take(self, client: Any) -> Shared:
        return self.all(client)[next(self._turns) % self._size]
