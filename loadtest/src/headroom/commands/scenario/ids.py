"""Get real ids from the API's own create and list calls."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from textwrap import indent
from typing import Any
from urllib.parse import quote

from headroom.commands.scenario.api import replies
from headroom.commands.scenario.api.description import (
    MALFORMED,
    PARAMETER,
    Operation,
    schema_of,
    shape_of,
)
from headroom.commands.scenario.api.effects import Effect, effect
from headroom.commands.scenario.api.replies import noun_of, plain
from headroom.commands.scenario.calls import Call, Rehearsal, Target, calls, constant
from headroom.commands.scenario.client import Unusable
from headroom.commands.scenario.ownership import Collection, Creation
from headroom.commands.scenario.script import Ids, Piece, identifier
from headroom.commands.scenario.values import Style, Values

PEOPLE = ("owner", "author", "assignee", "creator", "reporter", "member")


def _parents(shape: str) -> str:
    return shape.rpartition("{}")[0]


def _gives_ids_safely(operation: Operation, writes: bool) -> bool:
    """A PUT is sent only to an id that is made up at random."""
    allowed = {"GET": Effect.READS}
    if writes:
        allowed |= {"POST": Effect.ADDS, "PUT": Effect.CHANGES}
    try:
        return effect(operation) == allowed.get(operation.method)
    except MALFORMED:  # its own task reports it
        return False


class Finder:
    def __init__(self, operations: list[Operation], writes: bool, rehearsal: Rehearsal) -> None:
        self.operations = [each for each in operations if _gives_ids_safely(each, writes)]
        self.paths = {each.path for each in operations}
        self.rehearsal, self.nouns = rehearsal, set[str]()
        self.known: dict[tuple[Operation, str], Ids | None] = {}
        self.made_by: dict[Operation, Ids] = {}

    def target(self, operation: Operation, fresh: bool = False, depth: int | None = None) -> Target:
        """With `fresh`, the item is made for this one request. `depth` counts parameters."""
        target = Target(new_keys=self._new_keys(operation))
        for match in reversed(list(PARAMETER.finditer(operation.path))[:depth]):
            name, shape = match[1], shape_of(operation.path[: match.start()])
            schema = schema_of(operation.parameters("path").get(name, {}))
            is_fixed = "enum" in schema or "const" in schema or "date" in schema.get("format", "")
            if is_fixed or not (ids := self._for_parameter(shape, name)):
                value = constant(Values(Style(), False, lambda _: None).code(schema, name))
                target.fragments.insert(0, quote(str(value), safe=""))
                continue
            is_last, own = not target.fragments, ids.variables[-1]
            target.item = ids if is_last else target.item
            draw = f"self.new_{ids.noun}()" if fresh and is_last else f"random.choice({ids.name})"
            target.choosing.needs.append(ids)
            target.fields |= dict.fromkeys({name, ids.key} - {"id", ""}, own)
            if is_last and ids.key and operation.path.rstrip("/").endswith("}"):
                target.fields[ids.key] = own
            has_parents = _parents(ids.shape) == _parents(shape)
            variables = ids.variables if has_parents else [own]
            draw += "[-1]" * (variables != ids.variables)
            target.choosing.lines.insert(0, f"{', '.join(variables)} = {draw}")
            target.fragments[:0] = ids.fragments if has_parents else ids.fragments[-1:]
            target.variables[:0] = variables
            if has_parents:
                break
        return target

    def _new_keys(self, operation: Operation) -> set[str]:
        if operation.method != "POST":
            return set()
        item, noun = f"{shape_of(operation.path)}/{{}}", noun_of(operation.path)
        in_paths = {PARAMETER.findall(path)[-1] for path in self.paths if shape_of(path) == item}
        return in_paths | {*replies.SURE_KEYS, f"{noun}_id", f"{noun}Id"}

    def for_field(self, field: str) -> Ids | None:
        """For a field of a body or a query, such as author_id."""
        noun, key = replies.referred_to(field) or ("", "")
        if not noun:  # `sku`, if some path is /products/{sku}
            for each in self.operations if field not in replies.USUAL_KEYS else ():
                if (start := each.path.partition(f"{{{field}}}"))[1] and "{" not in start[0]:
                    return self._first(self._at(shape_of(start[0])), field)
            return None
        nouns = [noun, *["user"] * (noun in PEOPLE)]
        return self._first((each for noun in nouns for each in self._about(noun)), key)

    def _for_parameter(self, shape: str, name: str) -> Ids | None:
        referred = replies.referred_to(name)
        nouns = [referred[0] if referred else plain(name), plain(noun_of(shape))]
        elsewhere = (each for noun in nouns for each in self._about(noun))
        searches = (  # such as /pets/search
            each
            for each in self.operations
            if each.method == "GET"
            and re.fullmatch(rf"{re.escape(shape)}/[^/{{]+", shape_of(each.path))
        )
        return self._first([*self._at(shape), *elsewhere, *searches] if shape else elsewhere, name)

    def _at(self, shape: str) -> Iterator[Operation]:
        for method, wanted in (("POST", shape), ("PUT", f"{shape}/{{}}"), ("GET", shape)):
            is_listed = method == "PUT" and any(self._matching("POST", shape))
            yield from () if is_listed else self._matching(method, wanted)

    def _matching(self, method: str, shape: str) -> Iterator[Operation]:
        return (o for o in self.operations if (o.method, shape_of(o.path)) == (method, shape))

    def _about(self, noun: str) -> Iterator[Operation]:
        shapes = {shape_of(each.path) for each in self.operations}
        named = [each for each in shapes if each[-1:] != "}" and plain(noun_of(each)) == noun]
        for shape in sorted(named, key=lambda each: (len(each), each)):
            yield from self._at(shape)

    def _first(self, candidates: Any, parameter: str) -> Ids | None:
        for operation in candidates:
            wanted = plain(parameter).removeprefix(plain(noun_of(operation.path))) or "id"
            if (key := (operation, wanted)) not in self.known:
                self.known[key] = None  # in case it needs itself
                self.known[key] = self._learn(operation, parameter)
            if ids := self.known[key]:
                return ids
        return None

    def _learn(self, operation: Operation, parameter: str) -> Ids | None:
        ways: dict[str, Callable[[Operation, Target, str, Call], Ids]]
        ways = {"GET": self._listed, "POST": self._created, "PUT": self._put}
        try:
            target = self.target(operation, depth=-1 if operation.method == "PUT" else None)
            if operation.method == "PUT":
                _choose_new_id(operation, target)
            for call in calls(operation, target, partial(self.for_body_of, operation)):
                try:
                    self.rehearsal.prepare(call.piece)
                    return ways[operation.method](operation, target, parameter, call)
                except Unusable as refusal:
                    if refusal.status in (0, 401, 403, 405):
                        return None
        except (Unusable, *MALFORMED):  # the operation's own task reports it
            pass
        return None

    def for_body_of(self, operation: Operation, field: str) -> Ids | None:
        """A new thing's own id, such as the sku in POST /products, must not be one that exists."""
        own = f"{shape_of(operation.path)}/{{{field}}}"
        referred = replies.referred_to(field)
        is_own = referred and referred[0] == plain(noun_of(operation.path))
        is_own = is_own or any(each.path.startswith(own) for each in self.operations)
        return None if is_own and not operation.is_get else self.for_field(field)

    def _created(self, operation: Operation, target: Target, parameter: str, call: Call) -> Ids:
        body = self.rehearsal.run(call.then(call.code, "return locals().get('body')"))
        reply, noun = self.rehearsal.client.last, noun_of(operation.path)
        if found := replies.created_id(reply.json(), parameter, noun):
            code, key = f"reply.json(){found[0]}", found[1]
        elif "Location" in reply.headers:
            code, key = 'reply.headers["Location"].rstrip("/").rpartition("/")[2]', ""
        elif (key := replies.key_in(body, parameter, noun) or "") and plain(key) in plain(
            parameter
        ):
            code = f"body[{key!r}]"
        else:
            raise Unusable("its reply has no id")
        sending = f"created({call.code}, {reply.status_code})"
        sending = f"reply = {sending}" if code.startswith("reply") else sending

        def create() -> Creation:
            made = self.rehearsal.run(call.then(sending, f"return locals().get('body'), {code}"))
            return Creation(made[0], self.rehearsal.client.last, made[1])

        collection = Collection(self.rehearsal.client, operation, self.operations, parameter)
        first = create()
        before = collection.listed(first)
        is_proven = collection.is_proven(create(), first, before)
        ids = self._new(operation, target, key, first.given_id)
        # What is inside an item of its own was made by it too.
        ids.is_proven = is_proven or bool(target.item and target.item.is_proven)
        result = ", ".join([*target.variables, code])
        return self._made(operation, ids, call.then(sending, f"return {result}"))

    def _put(self, operation: Operation, target: Target, parameter: str, call: Call) -> Ids:
        result = ", ".join([*target.variables, "new_id"])
        parents = Target(target.choosing, target.fragments[:-1], target.variables)
        maker = call.then(f"checked({call.code})", f"return {result}")
        sample, _ = self.rehearsal.run(maker), self.rehearsal.run(maker)
        ids = self._new(operation, parents, parameter, sample)
        ids.is_proven = True
        return self._made(operation, ids, maker)

    def _made(self, operation: Operation, ids: Ids, maker: Piece) -> Ids:
        ids.maker = maker
        ids.filling.lines = [f"{ids.name}.extend(self.new_{ids.noun}() for _ in range(SEEDS))"]
        self.made_by.setdefault(operation, ids)
        return ids

    def _listed(self, operation: Operation, target: Target, parameter: str, call: Call) -> Ids:
        # Each parent in turn, as many may have nothing.
        lines, loops = call.piece.lines, len(target.choosing.lines)
        loop = [re.sub(r"(.*) = random\.choice\((\w+)\)$", r"for \1 in \2[:50]:", x) for x in lines]
        loop = loop if loops == 1 and loop[0] != lines[0] else ["", *lines]

        def each_page(line: str) -> Piece:
            inner = [*loop[1:], f"reply = checked({call.code})", line]
            nested = [loop[0], indent("\n".join(inner), "    ")] if loop[0] else inner
            return Piece(nested, call.piece.needs)

        self.rehearsal.namespace["pages"] = pages = list[Any]()
        self.rehearsal.run(each_page("pages.append(reply.json())"))
        noun = noun_of(operation.path)
        for page in pages:
            if found := replies.listed_ids(page, parameter, noun):
                way, key = found
                item = "item" if key is None else f"item[{key!r}]"
                sample = eval(f"[{item} for item in page{way}][0]", {"page": page})
                ids = self._new(operation, target, key or "", sample)
                entry = f"({', '.join([*target.variables, item])})" if target.variables else item
                ids.filling = each_page(f"{ids.name}.extend({entry} for item in reply.json(){way})")
                return ids
        raise Unusable("it lists nothing")

    def _new(self, operation: Operation, parents: Target, key: str, sample: Any) -> Ids:
        noun = identifier(noun_of(operation.path), self.nouns)
        own = sample[-1] if isinstance(sample, tuple) else sample
        is_text = isinstance(own, str) and not re.fullmatch("[0-9a-f-]{24,}", own)
        fragment = f"{{quote({noun}_id)}}" if is_text else f"{{{noun}_id}}"
        shape = shape_of(operation.path).removesuffix("/{}" if operation.method == "PUT" else "")
        variables, fragments = [*parents.variables, f"{noun}_id"], [*parents.fragments, fragment]
        return Ids(noun, shape, variables, fragments, Piece(), key=key)


def _choose_new_id(operation: Operation, target: Target) -> None:
    """For a PUT that creates. The id must be too random to be that of anything real."""
    name = PARAMETER.findall(operation.path)[-1]
    schema = schema_of(operation.parameters("path").get(name, {}))
    code = Values(Style(trusts_examples=False), True, lambda _: None).code(schema, name)
    if code not in ("unique()", "unique().upper()", "str(uuid4())"):
        raise Unusable("a made-up id could belong to real data")
    target.choosing.lines.append(f"new_id = {code}")
    target.fragments.append("{new_id}")
    target.fields[name] = "new_id"
