"""Finds the earlier reply of a recording that a request took a value from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from headroom.commands.scenario.api.client import Reply
from headroom.commands.scenario.api.description import Operation
from headroom.commands.scenario.api.replies import (
    IN_LOCATION,
    SURE_KEYS,
    USUAL_KEYS,
    created_id,
    names_item,
    noun_of,
    plain,
    referred_to,
    singular,
)
from headroom.commands.scenario.code.script import identifier
from headroom.helpers.pages import linked_ids

# A value that is this long, and is no mere words, does not turn up twice by chance.
_DISTINCTIVE = re.compile(r"(?=.*\d)\S{12,}|\S{20,}")
_NAMES = (*USUAL_KEYS, "username", "handle", "sku")
_TAKEN = ("session", "typed", "body", "query")
Way = tuple[str | int, ...]


@dataclass(frozen=True)
class Origin:
    operation: Operation
    reply: Reply
    variable: str  # that holds the reply
    way: Way = ()  # into its JSON
    code: str = ""  # if the value is elsewhere

    @property
    def key(self) -> str:
        return next((each for each in reversed(self.way) if isinstance(each, str)), "id")

    @property
    def nouns(self) -> set[str]:
        """What the value may be the id of."""
        if referred := referred_to(self.key):
            return {referred[0]}
        keys = [plain(singular(each)) for each in self.way if isinstance(each, str)]
        return {plain(noun_of(self.operation.collection)), *keys}

    @property
    def is_made(self) -> bool:
        """Whether it is the id of what a POST added, and not that of its owner or of a job."""
        if self.operation.method != "POST" or self.reply.status_code == 202:
            return False
        found = created_id(self.reply.json(), self.key, noun_of(self.operation.collection))
        way = "".join(f"[{each!r}]" for each in self.way)
        return "Location" in self.code or bool(found and found[0] == way)


class Carried:
    def __init__(self) -> None:
        self._origins: defaultdict[str, list[Origin]] = defaultdict(list)
        self._pages: list[Origin] = []
        self.variables: dict[object, str] = {}  # by what each stands for

    def learn(self, operation: Operation, reply: Reply, variable: str) -> None:
        found = [(v, Origin(operation, reply, variable, way)) for way, v in leaves(reply.json())]
        for name, value in reply.headers.items():
            code = f"{variable}.headers[{name!r}]"
            if name == "Location":
                value = unquote(urlsplit(value).path.rstrip("/").rpartition("/")[2])
                code = variable + IN_LOCATION
            if name == "Location" or _DISTINCTIVE.fullmatch(value):
                found.insert(0, (value, Origin(operation, reply, variable, code=code)))
        for value, origin in found:
            self._origins[str(value)].append(origin)
        if reply.is_html:
            self._pages.append(Origin(operation, reply, variable))

    @property
    def pages(self) -> list[Origin]:
        """The latest first."""
        return self._pages[::-1]

    def origin_of(self, value: Any, field: str, shape: str = "") -> Origin | None:
        """`field` is where the request has it. In a path, `shape` is what stands before it."""
        text, referred = str(value), referred_to(field)
        nouns = {plain(noun_of(shape)), referred[0] if referred else plain(singular(field))}

        def fits(origin: Origin) -> bool:
            is_an_id = names_item(origin.key) or plain(origin.key) in _NAMES
            is_same = plain(origin.key) == plain(field) and plain(field) not in SURE_KEYS
            is_of_a_person = plain(origin.key) == "username" and bool(shape)
            is_named = is_same or is_of_a_person or not nouns.isdisjoint(origin.nouns)
            return (is_an_id and is_named) or bool(_DISTINCTIVE.fullmatch(text))

        if found := [each for each in self._origins.get(text, ()) if fits(each)]:
            return max(reversed(found), key=lambda each: (each.is_made, not _is_listed(each.way)))
        template = f"{shape}/{{}}"
        for page in self.pages if shape and "{" not in shape else ():
            if text.isdecimal() and int(text) in linked_ids(page.reply, template):
                code = f"random.choice(linked_ids({page.variable}, {template!r}))"
                return Origin(page.operation, page.reply, page.variable, code=code)
        return None

    def code(self, origin: Origin, lines: list[str]) -> str:
        """Any item of a list stands for the one that was clicked. `lines` get its choosing."""
        code = origin.code or f"{origin.variable}.json()"
        if origin.code.startswith("random."):
            return self.named(code, "some item id", lines)
        for key in origin.way:
            if isinstance(key, str):
                code += f"[{key!r}]"
            else:
                noun = singular(noun_of(origin.operation.shape)) or "item"
                code = self.named(f"random.choice({code})", f"some {noun}", lines, which=key)
        return code

    def named(self, code: str, words: str, lines: list[str], which: object = None) -> str:
        """A variable that holds its value. `lines` get the assignment, the first time."""
        if (key := (code, which)) not in self.variables:
            self.variables[key] = identifier(words, {*_TAKEN, *self.variables.values()})
            lines.append(f"{self.variables[key]} = {code}")
        return self.variables[key]


def leaves(document: Any, way: Way = ()) -> Iterator[tuple[Way, Any]]:
    if isinstance(document, dict | list):
        for key, part in document.items() if isinstance(document, dict) else enumerate(document):
            yield from leaves(part, (*way, key))
    elif type(document) in (int, str) and document != "":
        yield way, document


def _is_listed(way: Way) -> bool:
    return any(isinstance(each, int) for each in way)
