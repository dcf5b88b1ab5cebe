"""Write the code that sends one operation."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from headroom.commands.scenario.api import forms
from headroom.commands.scenario.api.client import Reply, Unusable
from headroom.commands.scenario.api.description import PARAMETER, Api, Operation, is_file, schema_of
from headroom.commands.scenario.api.effects import Effect, effect, says_delete
from headroom.commands.scenario.api.replies import PASSWORD, SECRET, SURE_KEYS, names_item, noun_of
from headroom.commands.scenario.code import script
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Ids, Piece
from headroom.commands.scenario.code.values import STYLES, Style, Values, literal
from headroom.helpers.pages import form_for, hidden_fields

NEW_EACH_TIME = re.compile(r"(?i)(x-)?(idempotency-key|request-id|correlation-id)")
# The standard says to ignore these among a description's parameters.
_OWN_HEADERS = ("accept", "content-type", "authorization")
# How long a visitor stays on a stream. The answer to a write is expected to end sooner.
_LISTENING = {True: 5, False: 60}
Find = Callable[[str], Ids | None]


@dataclass
class ItemChoice:
    """Which item an operation is sent to: the lines that choose it, and its path's parameters."""

    choosing: Piece = field(default_factory=Piece)
    fragments: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)  # that must agree with the path
    item: Ids | None = None  # the list of its last parameter
    sender: str = ""  # if it is not the usual one
    known: dict[str, str] = field(default_factory=dict)  # the code for an account's own fields
    sends_all_known: bool = False  # even those that are optional
    query: str | None = None  # in place of the one that the description asks for
    more_query: dict[str, str] = field(default_factory=dict)
    page: str = ""  # that has its form, if that is not its own path


@dataclass
class Call:
    """`piece` prepares it, and `code` is the expression that sends it."""

    piece: Piece
    sender: str
    method: str
    url: str
    arguments: list[str]
    page: Reply | None = None

    @property
    def code(self) -> str:
        return f"{self.sender}.{self.method.lower()}({', '.join([self.url, *self.arguments])})"

    @property
    def listening(self) -> str:
        streamed = replace(self, arguments=[*self.arguments, "stream=True"])
        return f"listen({streamed.code}, seconds={_LISTENING[self.method == 'GET']})"

    def then(self, *lines: str) -> Piece:
        return self.piece.then(*lines)

    def check(self, reply: Reply) -> None:
        if self.page and forms.is_shown_again(reply, self.page):
            raise Unusable("its form came back with a complaint", 422)


def constant(code: str) -> Any:
    return eval(code, script.helpers())


def fields_of(operation: Operation) -> dict[str, Any]:
    body = operation.body()
    return Values(Style(), False, lambda _: None).fields(schema_of(body[1])) if body else {}


def calls(
    operation: Operation, choice: ItemChoice, find: Find, runner: TaskRunner
) -> Iterator[Call]:
    """Each way to send it, the likeliest first. `find` gives the ids that a field refers to."""
    seen, may_delete = set(), effect(operation) == Effect.DELETES
    writer = _Writer(operation, choice, find, runner)
    for style in (*STYLES, None):
        call = writer.call(style)
        text = "\n".join([*call.piece.lines, call.code])
        if text not in seen and (may_delete or not says_delete(text)):
            seen.add(text)
            yield call
    if not seen:
        raise Unusable("not sent, as its values could ask for something to be deleted")


def path_code(path: str, fragments: list[str]) -> str:
    """The inside of an f-string."""
    left = iter(fragments)
    return "".join(
        next(left) if position % 2 else quote(part, safe="/:@,;=+!$&*()%")
        for position, part in enumerate(PARAMETER.split(path))
    )


def query_code(operation: Operation, codes: dict[str, str]) -> str:
    parameters = operation.parameters("query")
    styles = {name: _style(parameters.get(name, {})) for name in codes}
    return f"urlencode({_flat(dict_code(codes), styles)}, doseq=True)"


class _Writer:
    def __init__(
        self, operation: Operation, choice: ItemChoice, find: Find, runner: TaskRunner
    ) -> None:
        self._operation, self._choice, self._find, self._runner = operation, choice, find, runner
        self._sender, self._start = choice.sender or runner.sender, choice.choosing.then()
        self._path = path_code(operation.path, choice.fragments)
        self._body, self._hidden = operation.body(), ""
        self._page = self._read_form()

    def _read_form(self) -> Reply | None:
        """A page's own form says what its POST takes, and has the CSRF token for it."""
        operation, runner, path = self._operation, self._runner, self._choice.page or self._path
        pages = [o for o in runner.api.at(operation.shape, "GET") if effect(o) < Effect.DELETES]
        is_json = self._body and "json" in self._body[0]
        if operation.method != "POST" or not (self._choice.page or (pages and not is_json)):
            return None
        start, sender = self._start, self._sender
        if sender == "self.client":  # a token goes with a cookie
            start, sender = start.then("session = Session(self.client)"), "session"
        name = [f"name={operation.path!r}"] if "{" in path else []
        start = start.then(f"page = checked({Call(start, sender, 'GET', f'f{path!r}', name).code})")
        try:
            runner.prepare(start)
            page, sent_to = runner.run(start.then(f"return page, f{self._path!r}"))
        except Unusable:
            return None
        if not page.is_html or (form := form_for(page, sent_to)) is None:
            return None
        self._body = forms.body_of(form)
        if hidden_fields(page, sent_to):
            self._start, self._sender = start, sender
            self._hidden = f"{sender}.form(page, f{self._path!r}) | "
        return page  # type: ignore[no-any-return]

    def call(self, style: Style | None) -> Call:
        """With no style, the body is the description's own example."""
        operation, self._piece = self._operation, self._start.then()
        constants = Values(style or Style(), False, self._id_for)
        url = self._path + self._query(constants)
        arguments = [f"name={operation.path!r}"] if url != operation.path or "{" in url else []
        headers = self._headers(constants)
        if self._body:
            arguments += self._sending(style, headers)
        if headers:
            arguments.append(f"headers={dict_code(headers)}")
        is_a_form = "form" in self._body[0] if self._body else True
        if operation.method == "POST" and is_a_form and (self._page or not _gives_json(operation)):
            arguments.append("allow_redirects=False")  # the page that it leads to has its own task
        return Call(self._piece, self._sender, operation.method, f'f"{url}"', arguments, self._page)

    def _id_for(self, name: str) -> str | None:
        choice = self._choice
        ids = None if name in choice.fields else self._find(name)
        if not ids:
            return choice.fields.get(name)
        if ids.variables[-1] in choice.variables:
            return ids.variables[-1]
        self._piece.needs.append(ids)
        draw = f"random.choice({ids.name})"
        return f"{draw}[-1]" if len(ids.variables) > 1 else draw

    def _query(self, values: Values) -> str:
        if self._choice.query is not None:
            return self._choice.query
        codes = {
            name: values.code(schema_of(parameter), name)
            for name, parameter in self._operation.parameters("query").items()
            if parameter.get("required")
        }
        if not (codes := codes | self._choice.more_query):
            return ""
        code = query_code(self._operation, codes)
        try:
            return f"?{constant(code)}"
        except NameError:  # it has an id
            self._piece.lines.append(f"query = {code}")
            return "?{query}"

    def _headers(self, values: Values) -> dict[str, str]:
        """A secret one is for -H or the login to give."""
        given = {*_OWN_HEADERS, *map(str.lower, self._runner.client.settings.headers)}
        headers = {}
        for name, header in self._operation.parameters("header").items():
            if not header.get("required") or name.lower() in given:
                continue
            if NEW_EACH_TIME.fullmatch(name):
                headers[name] = "str(uuid4())"
            elif not SECRET.search(name):
                code = values.code(schema_of(header), name.replace("-", "_"))
                headers[name] = code if code.startswith(("'", "str(")) else f"str({code})"
        return headers

    def _sending(self, style: Style | None, headers: dict[str, str]) -> list[str]:
        assert self._body
        kind, media = self._body
        code = self._body_code(style, kind, media)
        self._piece.lines.append(f"body = {self._hidden}{code}")
        if "json" in kind:
            sending = "json=body"
        elif "form" in kind:
            encodings = media.get("encoding") or {}
            styles = {name: _style(each) for name, each in encodings.items() if "style" in each}
            is_nested = re.search(r": [\[{]|: True|: False", code)
            if style and style.has_brackets and is_nested:
                names = re.findall(r"'(\w+)': [\[{]", code)
                styles = dict.fromkeys(names, "deepObject") | styles
            fields = _flat("body", styles) if is_nested else "body"
            if "multipart" in kind:
                return [multipart_code(fields, headers)]
            return [f"data={fields}"]
        elif code.startswith("upload("):
            headers["Content-Type"] = "body.media_type" if "*" in kind else repr(str(kind))
            return ["data=body.content"]
        else:
            sending = "data=str(body)"
        if kind != "application/json":
            headers["Content-Type"] = repr(str(kind))
        return [sending]

    def _body_code(self, style: Style | None, kind: str, media: Any) -> str:
        choice, schema = self._choice, schema_of(media)
        new_keys = _new_keys(self._operation, self._runner.api)
        # The ids and keys in an example may be those of real items.
        if not style and "example" in schema and not _has_keys(schema["example"], new_keys):
            return literal(schema["example"])
        values = Values(style or Style(), True, self._id_for, new_keys)
        values.keeps_to_required = not choice.sends_all_known
        if not re.search("json|form", kind) and (is_file(schema) or not schema):
            return values.file(kind)
        passwords = [name for name in values.fields(schema) if PASSWORD.search(name)]
        values.known = dict.fromkeys(passwords, "password") | choice.known
        for name, encoding in (media.get("encoding") or {}).items():
            if "contentType" in encoding and is_file(schema["properties"].get(name, {})):
                values.known |= {name: values.file(encoding["contentType"])}
        code = values.code(schema or {"type": "object"})
        if re.search(r": password\b", code):  # it may have to be given twice
            self._piece.lines.append("password = new_password()")
        return code


def dict_code(codes: dict[str, str]) -> str:
    return f"{{{', '.join(f'{name!r}: {code}' for name, code in codes.items())}}}"


def multipart_code(fields: str, headers: dict[str, str]) -> str:
    """It takes the headers over, as it adds one."""
    more = f", {dict_code(headers)}" if headers else ""
    headers.clear()
    return f"**multipart({fields}{more})"


def _style(parameter: Any) -> str:
    if "content" in parameter:
        return "json"
    style = str(parameter.get("style", "form"))
    if style == "deepObject":
        return style
    if parameter.get("explode", style == "form"):
        return "form" if "properties" in (parameter.get("schema") or {"properties": 0}) else ""
    return "csv" if style == "form" else style


def _flat(code: str, styles: dict[str, str]) -> str:
    chosen = {name: style for name, style in styles.items() if style}
    return f"flat({code}, {chosen!r})" if chosen else f"flat({code})"


def _gives_json(operation: Operation) -> bool:
    replies = (operation.spec.get("responses") or {}).items()
    successes = (each for status, each in replies if str(status).startswith("2") and each)
    return any("json" in kind for each in successes for kind in each.get("content") or ())


def _new_keys(operation: Operation, api: Api) -> set[str]:
    """The fields that will name what a POST makes."""
    if operation.method != "POST":
        return set()
    items, noun = api.at(f"{operation.collection}/{{}}"), noun_of(operation.collection)
    in_paths = {PARAMETER.findall(each.path)[-1] for each in items}
    return in_paths | {*SURE_KEYS, f"{noun}_id", f"{noun}Id"}


def _has_keys(example: Any, new_keys: set[str]) -> bool:
    names = re.findall(r"'(\w+)':", literal(example))
    return any(name in new_keys or names_item(name) or SECRET.search(name) for name in names)
