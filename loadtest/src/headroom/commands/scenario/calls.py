"""Write the code that sends one operation, and run such code against the service."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlencode

from headroom.commands.scenario import script
from headroom.commands.scenario.api.client import Client, Unusable
from headroom.commands.scenario.api.description import PARAMETER, Operation, schema_of
from headroom.commands.scenario.api.effects import Effect, effect, says_delete
from headroom.commands.scenario.api.replies import names_item
from headroom.commands.scenario.script import Ids, Piece
from headroom.commands.scenario.values import STYLES, Style, Values, literal

FORM = "application/x-www-form-urlencoded"
NEW_EACH_TIME = re.compile(r"(?i)(x-)?(idempotency-key|request-id|correlation-id)")


@dataclass
class ItemChoice:
    """Which item an operation is sent to: the lines that choose it, and its path's parameters."""

    choosing: Piece = field(default_factory=Piece)
    fragments: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)  # that must agree with the path
    item: Ids | None = None  # the list of its last parameter
    new_keys: set[str] = field(default_factory=set)  # fields that will name what a POST makes


@dataclass
class Call:
    """`piece` prepares it, and `code` is the expression that sends it."""

    piece: Piece
    code: str

    def then(self, *lines: str) -> Piece:
        return Piece([*self.piece.lines, *lines], self.piece.needs)


def constant(code: str) -> Any:
    return eval(code, script.helpers())


def calls(
    operation: Operation, choice: ItemChoice, find: Callable[[str], Ids | None]
) -> Iterator[Call]:
    """Each way to send it, the likeliest first. `find` gives the ids that a field refers to."""
    seen, may_delete = set(), effect(operation) == Effect.DELETES
    for style in (*STYLES, None):
        call = _call(operation, choice, find, style)
        text = "\n".join([*call.piece.lines, call.code])
        if text not in seen and (may_delete or not says_delete(text)):
            seen.add(text)
            yield call
    if not seen:
        raise Unusable("not sent, as its values could ask for something to be deleted")


def _call(
    operation: Operation, choice: ItemChoice, find: Callable[[str], Ids | None], style: Style | None
) -> Call:
    """With no style, the body is the description's own example."""
    piece = Piece(list(choice.choosing.lines), list(choice.choosing.needs))

    def id_for(name: str) -> str | None:
        ids = None if name in choice.fields else find(name)
        if not ids:
            return choice.fields.get(name)
        if ids.variables[-1] in choice.variables:
            return ids.variables[-1]
        piece.needs.append(ids)
        draw = f"random.choice({ids.name})"
        return f"{draw}[-1]" if len(ids.variables) > 1 else draw

    fragments = iter(choice.fragments)
    url = "".join(
        next(fragments) if position % 2 else quote(part, safe="/:@,;=+!$&*()%")
        for position, part in enumerate(PARAMETER.split(operation.path))
    )
    url += _query(operation, Values(style or Style(), False, id_for), piece)
    arguments = [f'f"{url}"']
    if url != operation.path or "{" in url:
        arguments.append(f"name={operation.path!r}")
    headers = {
        name: "str(uuid4())"
        for name, header in operation.parameters("header").items()
        if header.get("required") and NEW_EACH_TIME.fullmatch(name)
    }
    if body := operation.body():
        kind, media = body
        schema = schema_of(media)
        # The ids and keys in an example may be those of real items.
        if not style and "example" in schema and not _has_ids(schema["example"], choice):
            code = literal(schema["example"])
        else:
            values = Values(style or Style(), True, id_for, choice.new_keys)
            code = values.code(schema or {"type": "object"})
        piece.lines.append(f"body = {code}")
        if "json" in kind:
            arguments.append("json=body")
        elif "form" in kind:  # most servers take this in place of multipart
            kind = FORM
            arguments.append("data=urlencode(body, doseq=True)")
        else:
            arguments.append("data=str(body)")
        if kind != "application/json":
            headers["Content-Type"] = repr(str(kind))
    if headers:
        pairs = ", ".join(f"{name!r}: {code}" for name, code in headers.items())
        arguments.append(f"headers={{{pairs}}}")
    return Call(piece, f"self.client.{operation.method.lower()}({', '.join(arguments)})")


def _has_ids(example: Any, choice: ItemChoice) -> bool:
    names = re.findall(r"'(\w+)':", literal(example))
    return any(name in choice.new_keys or names_item(name) for name in names)


def _query(operation: Operation, values: Values, piece: Piece) -> str:
    codes = {
        name: values.code(schema_of(parameter), name)
        for name, parameter in operation.parameters("query").items()
        if parameter.get("required")
    }
    codes = {k: repr(v.lower()) if v in ("True", "False") else v for k, v in codes.items()}
    pairs = f"{{{', '.join(f'{name!r}: {code}' for name, code in codes.items())}}}"
    try:
        return f"?{urlencode(constant(pairs), doseq=True)}" if codes else ""
    except NameError:  # it has an id
        piece.lines.append(f"query = urlencode({pairs}, doseq=True)")
        return "?{query}"


class TaskRunner:
    def __init__(self, client: Client) -> None:
        self.client, self.user = client, SimpleNamespace(client=client)
        self.namespace = {**script.helpers(), "SEEDS": 1}

    def prepare(self, piece: Piece) -> None:
        """Fill the lists that it needs. What was made is made anew, as a try may have spoilt it."""
        for ids in script.needed([piece]):
            if ids.maker:
                setattr(self.user, f"new_{ids.noun}", partial(self.run, ids.maker))
            if ids.maker or len(ids.variables) > 1 or ids.name not in self.namespace:
                self.namespace[ids.name] = []
                self.run(ids.filling)

    def run(self, piece: Piece) -> Any:
        exec(script.method("tried", piece.lines), self.namespace)
        try:
            return self.namespace["tried"](self.user)
        except (LookupError, TypeError, ValueError) as error:
            raise Unusable(f"a reply was not like the one before it: {error!r}") from None
