"""Ids of what the scenario makes itself, with a POST or a PUT."""

from headroom.commands.scenario.api import replies
from headroom.commands.scenario.api.client import Unusable
from headroom.commands.scenario.api.description import PARAMETER, Operation, schema_of
from headroom.commands.scenario.api.replies import plain
from headroom.commands.scenario.code.calls import Call, ItemChoice
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Ids, Piece
from headroom.commands.scenario.code.values import Style, Values
from headroom.commands.scenario.ids.naming import Source
from headroom.commands.scenario.ids.ownership import Collection, Creation


def posted(source: Source, call: Call) -> Ids:
    runner, parameter, noun = source.runner, source.parameter, source.noun
    body = runner.run(call.then(call.code, "return locals().get('body')"))
    call.check(reply := runner.client.last)
    key = replies.key_in(body, parameter, noun) or ""
    if found := replies.created_id(reply.json(), parameter, noun):
        code, key = f"reply.json(){found[0]}", found[1]
    elif "Location" in reply.headers:
        code, key = f"reply{replies.IN_LOCATION}", ""
    elif key and plain(key) in plain(parameter):
        code = f"body[{key!r}]"
    else:
        raise Unusable("its reply has no id")
    sending = f"checked({call.code}, {reply.status_code})"
    sending = f"reply = {sending}" if code.startswith("reply") else sending

    def create() -> Creation:
        made = runner.run(call.then(sending, f"return locals().get('body'), {code}"))
        return Creation(made[0], runner.client.last, made[1])

    collection = Collection(runner, source.shape, parameter)
    first = create()
    before = collection.listed(first)
    is_proven = collection.is_proven(create(), first, before)
    ids = source.ids(key, first.given_id, is_made=True)
    # What is inside an item of its own was made by it too.
    ids.is_proven = is_proven or bool(source.choice.item and source.choice.item.is_proven)
    result = ", ".join([*source.choice.variables, code])
    return _with_maker(ids, call.then(sending, f"return {result}"))


def choose_new_id(operation: Operation, choice: ItemChoice) -> None:
    """For a PUT that creates. The id must be too random to be that of anything real."""
    name = PARAMETER.findall(operation.path)[-1]
    schema = schema_of(operation.parameters("path").get(name, {}))
    code = Values(Style(trusts_examples=False), True, lambda _: None).code(schema, name)
    if code not in ("unique()", "unique().upper()", "str(uuid4())"):
        raise Unusable("a made-up id could belong to real data")
    choice.choosing.lines.append(f"new_id = {code}")
    choice.fragments.append("{new_id}")
    choice.fields[name] = "new_id"


def put(source: Source, call: Call) -> Ids:
    result = ", ".join([*source.choice.variables, "new_id"])
    maker = call.then(f"checked({call.code})", f"return {result}")
    sample, _ = source.runner.run(maker), source.runner.run(maker)
    ids = source.ids(source.parameter, sample, is_made=True)
    del ids.fragments[-2]  # which stood for the new id
    ids.is_proven = True
    return _with_maker(ids, maker)


def signed_up(runner: TaskRunner, field: str) -> Ids:
    """The names or the addresses of new accounts, which are too random to be anyone else's."""
    ids = Ids(runner.label(f"own {field}"), "", [field], [f"{{quote({field})}}"])
    ids.is_proven = ids.is_unique = True
    signing_up = "sign_up(Session(self.client, account))"
    lines = ["account = Account.invented()", signing_up, f"return account.{field}"]
    return _with_maker(ids, Piece(lines))


def _with_maker(ids: Ids, maker: Piece) -> Ids:
    ids.maker = maker
    ids.filling.lines = [f"{ids.name}.extend(self.{ids.making}() for _ in range(SEEDS))"]
    return ids
