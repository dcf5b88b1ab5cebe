"""Get real ids from the API's own create and list calls."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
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
from headroom.commands.scenario.api.effects import Effect, effect
from headroom.commands.scenario.api.replies import noun_of, plain
from headroom.commands.scenario.calls import Call, ItemChoice, TaskRunner, calls, constant
from headroom.commands.scenario.ownership import Collection, Creation
from headroom.commands.scenario.script import Ids, Piece, block, identifier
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
    def __init__(self, operations: list[Operation], writes: bool, runner: TaskRunner) -> None:
        self.operations = [each for each in operations if _gives_ids_safely(each, writes)]
        self.paths = {each.path for each in operations}
        self.runner, self.nouns = runner, set[str]()
        self.known: dict[tuple[Operation, str], Ids | None] = {}
        self.made_by: dict[Operation, Ids] = {}

    def choose(
        self, operation: Operation, fresh: bool = False, depth: int | None = None
    ) -> ItemChoice:
        """With `fresh`, the item is made for this one request. `depth` counts parameters."""
        choice = ItemChoice(new_keys=self._new_keys(operation))
        for match in reversed(list(PARAMETER.finditer(operation.path))[:depth]):
            name, shape = match[1], shape_of(operation.path[: match.start()])
            schema = schema_of(operation.parameters("path").get(name, {}))
            is_fixed = "enum" in schema or "const" in schema or "date" in schema.get("format", "")
            ids = None if is_fixed else self._for_parameter(shape, name)
            if not ids:
                value = constant(Values(Style(), False, lambda _: None).code(schema, name))
                choice.fragments.insert(0, quote(str(value), safe=""))
                continue
            is_last, own = not choice.fragments, ids.variables[-1]
            choice.item = ids if is_last else choice.item
            draw = f"self.new_{ids.noun}()" if fresh and is_last else f"random.choice({ids.name})"
            choice.choosing.needs.append(ids)
            choice.fields |= dict.fromkeys({name, ids.key} - {"id", ""}, own)
            if is_last and ids.key and operation.path.rstrip("/").endswith("}"):
                choice.fields[ids.key] = own
            has_parents = _parents(ids.shape) == _parents(shape)
            variables = ids.variables if has_parents else [own]
            draw += "" if variables == ids.variables else "[-1]"
            choice.choosing.lines.insert(0, f"{', '.join(variables)} = {draw}")
            choice.fragments[:0] = ids.fragments if has_parents else ids.fragments[-1:]
            choice.variables[:0] = variables
            if has_parents:
                break
        return choice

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
                start, found, _ = each.path.partition(f"{{{field}}}")
                if found and "{" not in start:
                    return self._first(self._at(shape_of(start)), field)
            return None
        nouns = [noun, "user"] if noun in PEOPLE else [noun]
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
            key = operation, wanted
            if key not in self.known:
                self.known[key] = None  # in case it needs itself
                self.known[key] = self._learn(operation, parameter)
            if ids := self.known[key]:
                return ids
        return None

    def _learn(self, operation: Operation, parameter: str) -> Ids | None:
        ways: dict[str, Callable[[Operation, ItemChoice, str, Call], Ids]]
        ways = {"GET": self._listed, "POST": self._created, "PUT": self._put}
        try:
            choice = self.choose(operation, depth=-1 if operation.method == "PUT" else None)
            if operation.method == "PUT":
                _choose_new_id(operation, choice)
            for call in calls(operation, choice, partial(self.for_body_of, operation)):
                try:
                    self.runner.prepare(call.piece)
                    return ways[operation.method](operation, choice, parameter, call)
                except Unusable as refusal:
                    if refusal.status in HOPELESS:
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

    def _created(self, operation: Operation, choice: ItemChoice, parameter: str, call: Call) -> Ids:
        body = self.runner.run(call.then(call.code, "return locals().get('body')"))
        reply, noun = self.runner.client.last, noun_of(operation.path)
        key = replies.key_in(body, parameter, noun) or ""
        if found := replies.created_id(reply.json(), parameter, noun):
            code, key = f"reply.json(){found[0]}", found[1]
        elif "Location" in reply.headers:
            code, key = 'reply.headers["Location"].rstrip("/").rpartition("/")[2]', ""
        elif key and plain(key) in plain(parameter):
            code = f"body[{key!r}]"
        else:
            raise Unusable("its reply has no id")
        sending = f"created({call.code}, {reply.status_code})"
        sending = f"reply = {sending}" if code.startswith("reply") else sending

        def create() -> Creation:
            made = self.runner.run(call.then(sending, f"return locals().get('body'), {code}"))
            return Creation(made[0], self.runner.client.last, made[1])

        collection = Collection(self.runner.client, operation, self.operations, parameter)
        first = create()
        before = collection.listed(first)
        is_proven = collection.is_proven(create(), first, before)
        ids = self._new(operation, choice, key, first.given_id)
        # What is inside an item of its own was made by it too.
        ids.is_proven = is_proven or bool(choice.item and choice.item.is_proven)
        result = ", ".join([*choice.variables, code])
        return self._made(operation, ids, call.then(sending, f"return {result}"))

    def _put(self, operation: Operation, choice: ItemChoice, parameter: str, call: Call) -> Ids:
        result = ", ".join([*choice.variables, "new_id"])
        parents = ItemChoice(choice.choosing, choice.fragments[:-1], choice.variables)
        maker = call.then(f"checked({call.code})", f"return {result}")
        sample, _ = self.runner.run(maker), self.runner.run(maker)
        ids = self._new(operation, parents, parameter, sample)
        ids.is_proven = True
        return self._made(operation, ids, maker)

    def _made(self, operation: Operation, ids: Ids, maker: Piece) -> Ids:
        ids.maker = maker
        ids.filling.lines = [f"{ids.name}.extend(self.new_{ids.noun}() for _ in range(SEEDS))"]
        self.made_by.setdefault(operation, ids)
        return ids

    def _listed(self, operation: Operation, choice: ItemChoice, parameter: str, call: Call) -> Ids:
        # Each parent in turn, as many may have nothing.
        lines, loops = call.piece.lines, len(choice.choosing.lines)
        loop = [re.sub(r"(.*) = random\.choice\((\w+)\)$", r"for \1 in \2[:50]:", x) for x in lines]
        loop = loop if loops == 1 and loop[0] != lines[0] else ["", *lines]

        def each_page(line: str) -> Piece:
            inner = [*loop[1:], f"reply = checked({call.code})", line]
            nested = [loop[0], block(inner)] if loop[0] else inner
            return Piece(nested, call.piece.needs)

        self.runner.namespace["pages"] = pages = list[Any]()
        self.runner.run(each_page("pages.append(reply.json())"))
        noun = noun_of(operation.path)
        for page in pages:
            if found := replies.listed_ids(page, parameter, noun):
                way, key = found
                item = "item" if key is None else f"item[{key!r}]"
                sample = eval(f"[{item} for item in page{way}][0]", {"page": page})
                ids = self._new(operation, choice, key or "", sample)
                entry = f"({', '.join([*choice.variables, item])})" if choice.variables else item
                ids.filling = each_page(f"{ids.name}.extend({entry} for item in reply.json(){way})")
                return ids
        raise Unusable("it lists nothing")

    def _new(self, operation: Operation, parents: ItemChoice, key: str, sample: Any) -> Ids:
        noun = identifier(noun_of(operation.path), self.nouns)
        own = sample[-1] if isinstance(sample, tuple) else sample
        is_text = isinstance(own, str) and not re.fullmatch("[0-9a-f-]{24,}", own)
        fragment = f"{{quote({noun}_id)}}" if is_text else f"{{{noun}_id}}"
        shape = shape_of(operation.path).removesuffix("/{}" if operation.method == "PUT" else "")
        variables, fragments = [*parents.variables, f"{noun}_id"], [*parents.fragments, fragment]
        return Ids(noun, shape, variables, fragments, Piece(), key=key)


def _choose_new_id(operation: Operation, choice: ItemChoice) -> None:
    """For a PUT that creates. The id must be too random to be that of anything real."""
    name = PARAMETER.findall(operation.path)[-1]
    schema = schema_of(operation.parameters("path").get(name, {}))
    code = Values(Style(trusts_examples=False), True, lambda _: None).code(schema, name)
    if code not in ("unique()", "unique().upper()", "str(uuid4())"):
        raise Unusable("a made-up id could belong to real data")
    choice.choosing.lines.append(f"new_id = {code}")
    choice.fragments.append("{new_id}")
    choice.fields[name] = "new_id"
