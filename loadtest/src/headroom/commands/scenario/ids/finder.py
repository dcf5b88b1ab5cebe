"""Chooses the calls that give the ids for a path's parameter, or for a field."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from urllib.parse import quote

from headroom.commands.scenario.api import replies
from headroom.commands.scenario.api.client import HOPELESS, Unusable
from headroom.commands.scenario.api.description import (
    MALFORMED,
    PARAMETER,
    Operation,
    schema_of,
    shape_of,
)
from headroom.commands.scenario.api.effects import (
    Effect,
    effect,
    is_about_own_account,
    says_sign_up,
)
from headroom.commands.scenario.api.replies import PASSWORD, noun_of, plain
from headroom.commands.scenario.code.calls import Call, ItemChoice, calls, constant, fields_of
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Ids
from headroom.commands.scenario.code.values import Style, Values
from headroom.commands.scenario.ids import listed, made
from headroom.commands.scenario.ids.naming import Source, Variables

PEOPLE = ("owner", "author", "assignee", "creator", "reporter", "member")
USERS = ("user", "profile")
ACCOUNT_FIELDS = {"username": "name", "login": "name", "handle": "name", "email": "email"}


def _parents(shape: str) -> str:
    return shape.rpartition("{}")[0]


class Finder:
    def __init__(self, runner: TaskRunner, writes: bool) -> None:
        self.runner, self.api, self._writes = runner, runner.api, writes
        self.made_by: dict[Operation, Ids] = {}
        self._variables = Variables()
        self._known: dict[object, Ids | None] = {}
        safe = self._safe(self.api.operations)
        self._posts = [each for each in safe if each.method == "POST"]
        own = (each for each in safe if each.method == "GET" and is_about_own_account(each))
        self.own_account = sorted(own, key=lambda each: len(each.shape.rpartition("/")[2]))[:2]

    def _safe(self, operations: Iterable[Operation]) -> list[Operation]:
        """To send for their ids. A PUT is sent only to an id that is made up at random."""
        allowed = {"GET": Effect.READS}
        if self._writes:
            allowed |= {"POST": Effect.ADDS, "PUT": Effect.CHANGES}
        found = []
        for each in operations:
            with suppress(*MALFORMED):  # its own task reports it
                found += [each] if effect(each) == allowed.get(each.method) else []
        return found

    def _is_sign_up(self, operation: Operation) -> bool:
        if self.runner.login and operation is self.runner.login.signing_up:
            return True
        return says_sign_up(operation.path) and any(map(PASSWORD.search, fields_of(operation)))

    def choose(
        self, operation: Operation, draw: str = "", depth: int | None = None, skip: int = 0
    ) -> ItemChoice:
        """`draw` and `skip` are for the last parameter: how to get an id, and from which list.

        `draw` is "new" for an item that is made for this one request, or else the code for a
        number to pick by. `depth` counts the parameters.
        """
        choice = ItemChoice()
        if self._is_sign_up(operation):  # it may log the new account in
            choice.sender = "session"
            choice.choosing.lines.append("session = Session(self.client)")
        for match in reversed(list(PARAMETER.finditer(operation.path))[:depth]):
            name, shape = match[1], shape_of(operation.path[: match.start()])
            schema = schema_of(operation.parameters("path").get(name, {}))
            is_fixed = "enum" in schema or "const" in schema or "date" in schema.get("format", "")
            is_last = not choice.fragments
            sources = () if is_fixed else self._for_parameter(operation, shape, name)
            if not (ids := next(islice(sources, skip if is_last else 0, None), None)):
                value = constant(Values(Style(), False, lambda _: None).code(schema, name))
                choice.fragments.insert(0, quote(str(value), safe=""))
                continue
            own, drawing = ids.variables[-1], f"random.choice({ids.name})"
            choice.item = ids if is_last else choice.item
            if draw == "new" and is_last:
                drawing = f"self.{ids.making}()"
            elif draw not in ("", "new") and not choice.variables:
                drawing = f"pick({ids.name}, {draw})"
            choice.choosing.needs.append(ids)
            choice.fields |= dict.fromkeys({name, ids.key} - {"id", ""}, own)
            if is_last and ids.key and operation.path.rstrip("/").endswith("}"):
                choice.fields[ids.key] = own
            has_parents = _parents(ids.shape) == _parents(shape)
            variables = ids.variables if has_parents else [own]
            drawing += "" if variables == ids.variables else "[-1]"
            choice.choosing.lines.insert(0, f"{', '.join(variables)} = {drawing}")
            choice.fragments[:0] = ids.fragments if has_parents else ids.fragments[-1:]
            choice.variables[:0] = variables
            if has_parents:
                break
        return choice

    def for_body_of(self, operation: Operation, field: str) -> Ids | None:
        """A new thing's own id, such as the sku in POST /products, must not be one that exists."""
        noun, key = replies.referred_to(field) or ("", "")
        shape = None if field in replies.USUAL_KEYS else self.api.shape_before(field)
        is_own = noun == plain(noun_of(operation.collection)) != "" or shape == operation.collection
        if is_own and not operation.is_get:
            return None
        if noun:
            nouns = [noun, "user"] if noun in PEOPLE else [noun]
            shapes = [each for noun in nouns for each in self.api.shapes_about(noun)]
        else:  # `sku`, if some path is /products/{sku}
            shapes, key = [] if shape is None else [shape], field
        return next(self._in_collections(shapes, key, effect(operation) == Effect.READS), None)

    def _for_parameter(self, operation: Operation, shape: str, name: str) -> Iterator[Ids]:
        """The best first. A read goes across the data, and a write to what the scenario made."""
        referred, is_read = replies.referred_to(name), effect(operation) == Effect.READS
        nouns = [referred[0] if referred else plain(name), plain(noun_of(shape))]
        login, field = self.runner.login, ACCOUNT_FIELDS.get(plain(name))
        is_a_user = bool(field) or any(noun in USERS for noun in nouns)
        if field and login and f"account.{field}" in login.definitions.get("sign_up", ""):
            if not is_read:
                yield self._signed_up(field)
            yield from self._lists(shape, name)
            yield self._signed_up(field)
        shapes = [each for noun in nouns for each in self.api.shapes_about(noun)]
        yield from self._in_collections([shape, *shapes] if shape else shapes, name, is_read)
        for each in filter(self._is_sign_up, self._posts) if is_a_user else ():
            yield from self._learnt(each, shape, name)
        # Such as /pets/search, and a home page's links.
        others = self._safe([*self.api.under(shape), *self.api.at("", "GET")])
        for each in others if shape else ():
            if each.method == "GET" and each not in self.own_account:
                yield from self._learnt(each, shape, name)
        for each in self.own_account if is_a_user else ():
            yield from self._learnt(each, shape, name)
        if (key := ("counted", shape)) not in self._known:
            self._known[key] = None
            with suppress(Unusable, *MALFORMED):
                source = Source(self.runner, self._variables, operation, ItemChoice(), shape, name)
                self._known[key] = listed.counted(source)
        yield from filter(None, [self._known[key]])

    def _signed_up(self, field: str) -> Ids:
        ids = self._known[field] = self._known.get(field) or made.signed_up(self.runner, field)
        return ids

    def _in_collections(self, shapes: list[str], name: str, is_read: bool) -> Iterator[Ids]:
        for shape in dict.fromkeys(shapes):
            for kind in (self._lists, self._makers) if is_read else (self._makers, self._lists):
                yield from kind(shape, name)

    def _lists(self, shape: str, name: str) -> Iterator[Ids]:
        for each in self._safe(self.api.at(shape, "GET")):
            yield from self._learnt(each, shape, name)

    def _makers(self, shape: str, name: str) -> Iterator[Ids]:
        posts = self._safe(self.api.at(shape, "POST"))
        for each in posts or self._safe(self.api.at(f"{shape}/{{}}", "PUT")):
            yield from self._learnt(each, shape, name)

    def _learnt(self, operation: Operation, shape: str, parameter: str) -> Iterator[Ids]:
        wanted = re.sub("^pk$", "id", plain(parameter).removeprefix(plain(noun_of(shape)))) or "id"
        if (key := (operation, shape, wanted)) not in self._known:
            self._known[key] = None  # in case it needs itself
            with suppress(Unusable, *MALFORMED):  # the operation's own task reports it
                self._known[key] = self._learn(operation, shape, parameter)
        yield from filter(None, [self._known[key]])

    def _learn(self, operation: Operation, shape: str, parameter: str) -> Ids | None:
        choice = self.choose(operation, depth=-1 if operation.method == "PUT" else None)
        if operation.method == "PUT":
            made.choose_new_id(operation, choice)
        source = Source(self.runner, self._variables, operation, choice, shape, parameter)
        larger = listed.larger_pages(operation) if operation.is_get else {}
        for choice.more_query in [larger, {}] if larger else [{}]:
            for call in calls(operation, choice, partial(self.for_body_of, operation), self.runner):
                try:
                    return self._ids_from(source, call)
                except Unusable as refusal:
                    if refusal.status in HOPELESS:
                        return None
        return None

    def _ids_from(self, source: Source, call: Call) -> Ids:
        operation = source.operation
        if operation in self.own_account:
            return listed.own_account(source, call)
        if operation.is_get:
            own = next(self._makers(source.shape, source.parameter), None)
            return listed.listed(source, call, own)
        self.runner.prepare(call.piece)
        ids = (made.put if operation.method == "PUT" else made.posted)(source, call)
        self.made_by.setdefault(operation, ids)
        return ids
