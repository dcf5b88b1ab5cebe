"""Writes the code for one request of a recording. What the visitor typed stays out of it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from headroom.commands.scenario.api import effects
from headroom.commands.scenario.api.client import FORM, Unusable
from headroom.commands.scenario.api.description import PARAMETER, Api, Operation, shape_of
from headroom.commands.scenario.api.replies import (
    PASSWORD,
    SECRET,
    SURE_KEYS,
    TOKEN,
    names_item,
    noun_of,
    plain,
)
from headroom.commands.scenario.code.calls import (
    NEW_EACH_TIME,
    Call,
    dict_code,
    multipart_code,
    path_code,
)
from headroom.commands.scenario.code.script import Piece, identifier
from headroom.commands.scenario.code.values import Style, Values
from headroom.commands.scenario.login.ways import account_field
from headroom.commands.scenario.traffic.carried import Carried, Origin, leaves
from headroom.commands.scenario.traffic.har import Step
from headroom.helpers.bodies import File
from headroom.helpers.pages import CSRF, csrf_fields, hidden_fields

_VARYING = re.compile(r"(?!v\d+(\.\d+)?$|oauth2$|2fa$).*[\d@%]")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAY_BE_UNIQUE = re.compile(r"(?i)name|title|slug|code|sku|key|label|reference")


@dataclass
class Context:
    """What the steps of one journey share."""

    api: Api
    given_headers: set[str]
    carried: Carried = field(default_factory=Carried)
    typed: dict[str, Any] = field(default_factory=dict)
    sender: str = "session"
    authorization: str = ""  # the code for the session's

    def keep(self, name: str, value: Any) -> str:
        known = (key for key, each in self.typed.items() if key.startswith(name) and each == value)
        key = next(known, None) or identifier(name or "value", set(self.typed))
        self.typed[key] = value
        return f"typed[{key!r}]"

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Forgets what a step has named, if that step is left out."""
        typed, variables = set(self.typed), dict(self.carried.variables)
        authorization = self.authorization
        try:
            yield
        except Unusable:
            self.carried.variables, self.authorization = variables, authorization
            for key in self.typed.keys() - typed:
                del self.typed[key]
            raise


def has_password(step: Step) -> bool:
    return any(PASSWORD.search(str(way[-1])) for way, _ in leaves(step.body) if way)


def is_sign_up(step: Step) -> bool:
    is_named_so = effects.says_sign_up(step.path) or re.search("/(users|accounts)/?$", step.path)
    return step.method == "POST" and has_password(step) and bool(is_named_so)


def is_login(step: Step) -> bool:
    passwords = [way for way, _ in leaves(step.body) if way and PASSWORD.search(str(way[-1]))]
    is_a_change = len(passwords) > 1 or "password" in step.path.lower()
    is_named_so = effects.says_login(step.path)
    is_one = step.method == "POST" and passwords and not is_sign_up(step)
    return bool(is_one and (is_named_so or not is_a_change))


class StepWriter:
    def __init__(self, step: Step, context: Context, is_fresh: bool) -> None:
        """With `is_fresh`, text that may have to be unique differs each time."""
        self._step, self._context, self._is_fresh = step, context, is_fresh
        self._carried, self._lines = context.carried, list[str]()
        self._is_an_accounts = is_login(step) or is_sign_up(step)
        self.item: Origin | None = None  # of its path's last parameter
        self.names_others = False  # in its body or its query
        self.operation, self._path = self._read_path()

    def _read_path(self) -> tuple[Operation, str]:
        step, template, fragments = self._step, [""], list[str]()
        described = self._context.api.match(step.method, unquote(step.path))
        segments = step.path.split("/")
        forms = described.path.split("/") if described else []
        for position, segment in enumerate(segments[1:], 1):
            form, shape = "".join(forms[position : position + 1]), shape_of("/".join(template))
            name = "".join(PARAMETER.findall(form)[:1])
            is_fixed = form == segment or not segment
            origin = None if is_fixed else self._carried.origin_of(unquote(segment), name, shape)
            is_data = "{" in form or (described and not form) or _VARYING.match(segment)
            if is_fixed or not (origin or is_data):
                template.append(unquote(segment).replace("{", "%7B").replace("}", "%7D"))
                continue
            if not origin and (TOKEN.search(segment) or SECRET.search(name)):
                raise Unusable("its path has a token that no earlier reply gave")
            self.item, words = origin, f"{noun_of(shape)} id"
            code = self._carried.code(origin, self._lines) if origin else ""
            code = code or self._context.keep(words, unquote(segment))
            code = code if origin and segment.isdecimal() else f"quote({code})"
            variable = (
                code if code.isidentifier() else self._carried.named(code, words, self._lines)
            )
            template.append(f"{{{name or 'id'}}}")
            fragments.append(f"{{{variable}}}")
        path = "/".join(template)
        return described or Operation(step.method, path, {}), path_code(path, fragments)

    def call(self) -> Call:
        step, url = self._step, self._path
        fields: dict[str, list[str]] = {}
        for name, value in step.query:
            fields.setdefault(name, []).append(value)
        if query := self._fields({n: v if len(v) > 1 else v[0] for n, v in fields.items()}):
            self._lines.append(f"query = urlencode({dict_code(query)}, doseq=True)")
            url += "?{query}"
        headers = self._headers()
        arguments = [f"name={self.operation.path!r}"] if url != self.operation.path else []
        arguments = arguments or ([f"name={url!r}"] if "{" in url else [])
        arguments += self._sending(headers) if step.body is not None else []
        arguments += [f"headers={dict_code(headers)}"] if headers else []
        if step.reply.status_code in (302, 303):  # the next step goes there
            arguments.append("allow_redirects=False")
        sender = self._context.sender
        return Call(Piece(self._lines), sender, step.method, f'f"{url}"', arguments)

    def _headers(self) -> dict[str, str]:
        codes = {}
        for name, value in self._step.headers.items():
            prefix, space, token = value.rpartition(" ")
            if origin := self._carried.origin_of(token, name):
                code = self._carried.code(origin, self._lines)
                code = f"str({code})" if token.isdecimal() else code
                codes[name] = f"{prefix + space!r} + {code}" if prefix else code
            elif NEW_EACH_TIME.fullmatch(name):
                codes[name] = "str(uuid4())"
            elif CSRF.search(name):  # a session sends that of its cookie, or of its last page
                pages = (p for p in self._carried.pages if value in csrf_fields(p.reply).values())
                self._lines += [f"{self._context.sender}.form({p.variable})" for p in pages][:1]
            elif not (_is_secret(name, value) or name.lower() in self._context.given_headers):
                codes[name] = self._context.keep(name, value)
        if self._context.sender == "session" and (code := codes.pop("Authorization", "")):
            if code != self._context.authorization:
                self._lines.append(f'session.headers["Authorization"] = {code}')
            self._context.authorization = code
        return codes

    def _sending(self, headers: dict[str, str]) -> list[str]:
        step = self._step
        if isinstance(step.body, str):
            if SECRET.search(step.body) or TOKEN.search(step.body):
                raise Unusable("its body may hold a secret, and is neither JSON nor a form")
            headers["Content-Type"] = repr(step.media_type)
            return [f"data={self._context.keep('text', step.body)}"]
        if "json" in step.media_type:
            self._lines.append(f"body = {self._value(step.body, 'body')}")
            if step.media_type != "application/json":
                headers["Content-Type"] = repr(step.media_type)
            return ["json=body"]
        hidden, reading = dict[str, str](), ""
        for page in self._carried.pages:
            if hidden := hidden_fields(page.reply, step.path):
                reading = f"{self._context.sender}.form({page.variable}, f{self._path!r}) | "
                break
        own = {name: value for name, value in step.body.items() if hidden.get(name) != value}
        self._lines.append(f"body = {reading}{dict_code(self._fields(own))}")
        return ["data=body" if step.media_type == FORM else multipart_code("body", headers)]

    def _fields(self, fields: dict[str, Any]) -> dict[str, str]:
        codes = {name: self._value(value, name) for name, value in fields.items()}
        return {name: code for name, code in codes.items() if code}

    def _value(self, value: Any, name: str) -> str:
        """A secret that no reply gave is left out, or made up if the request needs it."""
        if isinstance(value, File):
            return Values(Style(), True, lambda _: None).file(f"{value.media_type} {value.name}")
        if isinstance(value, dict):
            return dict_code(self._fields(value))
        if isinstance(value, list):
            return f"[{', '.join(filter(None, (self._value(each, name) for each in value)))}]"
        if value is None or isinstance(value, bool) or value == "":
            return repr(value)
        if self._is_an_accounts and (own := account_field(name)):
            return f"session.account.{own}"
        self.names_others |= names_item(name)
        if origin := self._carried.origin_of(value, name):
            return self._carried.code(origin, self._lines)
        if PASSWORD.search(name):
            return "new_password()"
        if _is_secret(name, str(value)):
            return "unique()" if self._is_fresh else ""
        return self._invented(value, name) or self._context.keep(name, value)

    def _invented(self, value: Any, name: str) -> str:
        """A real address must get no mail, and a real item must not be replaced by a new one."""
        if self.operation.is_get:
            return ""
        if _EMAIL.fullmatch(str(value)):
            return 'f"{unique()}@example.com"'
        if self.operation.method == "POST" and plain(name) in SURE_KEYS:
            if _UUID.fullmatch(str(value)):
                return "str(uuid4())"
            return "unique()" if isinstance(value, str) else "random.randint(10**8, 2**31 - 1)"
        is_unique = self._is_fresh and isinstance(value, str) and _MAY_BE_UNIQUE.search(name)
        return "unique()" if is_unique else ""


def _is_secret(name: str, value: str) -> bool:
    return bool(SECRET.search(name) or TOKEN.search(value))
