"""The calls that may log in or sign up, from the description and from the app's pages."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from headroom.commands.scenario.api import forms
from headroom.commands.scenario.api.client import FORM, Unusable
from headroom.commands.scenario.api.description import MALFORMED, Operation
from headroom.commands.scenario.api.effects import says_login, says_sign_up
from headroom.commands.scenario.api.replies import PASSWORD, noun_of, plain
from headroom.commands.scenario.code.calls import fields_of
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.helpers.pages import action_of, parsed
from headroom.helpers.sessions import Session
from headroom.wire.urls import origin

USUAL_PAGES = ("/login", "/accounts/login/", "/api-auth/login/", "/auth/login")
_NAMES = ("username", "user", "login", "identifier", "handle", "loginid", "userid", "account")


@dataclass
class Way:
    operation: Operation
    page: str = ""  # that has its form

    def __str__(self) -> str:
        return f"the form at {self.page}" if self.page else str(self.operation)


def account_fields(operation: Operation, account: str, name: str = "name") -> dict[str, str]:
    """The code for each field that is an account's. `name` is what stands for a user name."""
    known = {}
    for field, schema in fields_of(operation).items():
        own = "password" if schema.get("format") == "password" else account_field(field)
        # An OAuth2 form has the client's secret.
        if own and schema.get("type") != "boolean" and not field.startswith("client"):
            known[field] = f"{account}.{name if own == 'name' else own}"
    return known


def account_field(field: str) -> str | None:
    if PASSWORD.search(field):
        return "password"
    if plain(field).endswith(("email", "emailaddress")):
        return "email"
    return "name" if plain(field) in _NAMES else None


def has_password(operation: Operation) -> bool:
    with suppress(Unusable, *MALFORMED):
        return any(map(PASSWORD.search, fields_of(operation)))
    return False


def with_body(path: str, kind: str, media: Any) -> Operation:
    return Operation("POST", path, {"requestBody": {"content": {kind: media}}})


class Ways:
    def __init__(self, runner: TaskRunner) -> None:
        self._client, self._api = runner.client, runner.api
        self.tried: dict[str, None] = {}

    def record(self, text: str) -> None:
        self.tried[text] = None

    def described(self) -> list[Operation]:
        return [each for each in self._api.operations if says_login(each.path)]

    def logins(self) -> Iterator[Way]:
        yield from self._oauth()
        posts = [each for each in self.described() if each.method == "POST"]
        for each in posts:
            if has_password(each):
                yield self._on_its_page(each) or Way(each)
        pages = [each.path for each in self.described() if each.method == "GET"]
        usual = (*self._client.login_pages, *pages, *USUAL_PAGES)
        yield from filter(None, map(self._form_at, dict.fromkeys(usual)))
        self.record(f"no other page has a form with a password: {', '.join(dict.fromkeys(usual))}")
        for each in posts:
            if not each.body():  # so its fields are a guess
                for name in ("username", "email"):
                    yield Way(with_body(each.path, "application/json", _object(name, "password")))
        if not posts:
            self.record("no POST of the description is named like a login, and takes a password")

    def sign_ups(self) -> Iterator[Way]:
        named = [each for each in self._api.operations if says_sign_up(each.path)]
        users = [
            each
            for noun in ("user", "account")
            for shape in self._api.shapes_about(noun)
            for each in self._api.at(shape, "POST")
            if noun_of(each.shape) == noun and "{" not in shape and not each.is_secured
        ]
        for each in named + users:
            if each.method == "POST" and has_password(each):
                yield self._on_its_page(each) or Way(each)
        yield from filter(None, (self._form_at(o.path) for o in named if o.method == "GET"))

    def _oauth(self) -> Iterator[Way]:
        for scheme in self._api.schemes:
            flow = (scheme.get("flows") or {}).get("password")
            if scheme.get("type") in ("oauth2", "openIdConnect") and not flow:
                self.record("its OAuth2 scheme has no password flow, and the others need a browser")
            elif flow:
                url = urlsplit(str(flow.get("tokenUrl", "")))
                path = quote(f"/{url.path.lstrip('./')}".removeprefix(self._client.mount))
                own = self._api.match("POST", path) or self._api.match(
                    "POST", self._api.mount + path
                )
                if url.netloc and not own and origin(url.geturl()) != origin(self._client.url):
                    self.record(f"its tokenUrl is at {url.hostname}, which is given no password")
                elif not (own and has_password(own)):
                    fields = _object("grant_type", "username", "password")
                    yield Way(with_body(own.path if own else path, FORM, fields))
                else:
                    yield Way(own)

    def _on_its_page(self, operation: Operation) -> Way | None:
        body = operation.body()
        is_a_form = body and "form" in body[0] and self._api.at(operation.shape, "GET")
        return self._form_at(operation.path) if is_a_form else None

    def _form_at(self, path: str) -> Way | None:
        try:
            page = Session(self._client).get(quote(path, safe="/%"))
        except Unusable:
            return None
        for form in (
            parsed(page).xpath("//form[.//input[@type='password']]") if page.is_html else ()
        ):
            if origin(action := action_of(form, page)) == origin(self._client.url):
                there, here = (self._own_path(url) for url in (action, page.url))
                return Way(with_body(there, *forms.body_of(form)), here)
        return None

    def _own_path(self, url: str) -> str:
        return quote(urlsplit(url).path.removeprefix(self._client.mount), safe="/%")


def _object(*names: str) -> dict[str, Any]:
    fields = {name: {"type": "string"} for name in names}
    return {"schema": {"properties": fields, "required": list(names)}}
