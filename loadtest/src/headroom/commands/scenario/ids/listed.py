"""Ids of what is there already, from across the data."""

import re
from contextlib import suppress
from typing import Any

from headroom.commands.scenario.api import replies
from headroom.commands.scenario.api.client import Unusable
from headroom.commands.scenario.api.description import Api, Operation, schema_of
from headroom.commands.scenario.api.effects import Effect, effect
from headroom.commands.scenario.api.replies import plain
from headroom.commands.scenario.code.calls import Call, path_code
from headroom.commands.scenario.code.script import Ids, Piece, block
from headroom.commands.scenario.ids.naming import Source
from headroom.helpers.pages import linked_ids, linked_names

# The arguments of `paged`, and the parameters that they stand for.
_PAGING = {
    "offset": ("offset", "skip", "start", "pageoffset"),
    "page": ("page", "pagenumber", "pagenum", "pageno", "p"),
    "cursor": ("cursor", "pagetoken", "nexttoken", "pagecursor", "continuationtoken"),
    "after": ("after", "afterid", "startingafter", "sinceid", "before", "beforeid", "maxid"),
}
_SIZES = ("limit", "perpage", "pagesize", "size", "pagelimit", "take", "maxresults")
_USUAL_SIZE, _LARGEST_SIZE, _PARENTS = 100, 1000, 50


def larger_pages(operation: Operation) -> dict[str, str]:
    for name, parameter in operation.parameters("query").items():
        if plain(name) in _SIZES:
            most = schema_of(parameter).get("maximum", _USUAL_SIZE)
            return {name: str(int(min(most, _LARGEST_SIZE)))}
    return {}


def listed(source: Source, call: Call, made: Ids | None) -> Ids:
    """`made` is the scenario's own of that collection. With them, the list is never empty."""
    runner = source.runner
    if made:
        call.piece.needs.append(made)
        own = Piece([made.name], [made])
        runner.prepare(own, anew=False)
        if runner.has_own_accounts:  # so that the list may have an item that is not allowed
            with runner.as_another_account():
                runner.prepare(own, anew=False)
    for page in _pages(source, call):
        if found := _reading(source, page):
            break
    else:
        raise Unusable("it lists nothing")
    key, reading = found
    first_ids = eval(reading, runner.namespace, {"page": page})
    ids = source.ids(key, first_ids[0])
    ids.is_private = ids.is_private and not _is_the_same_for_all(source, call, reading, first_ids)
    if source.choice.variables:
        entry = ", ".join([*source.choice.variables, "each"])
        ids.filling = _for_each_page(call, f"{ids.name}.extend(({entry}) for each in {reading})")
    else:
        ids.filling = call.then(*_across(source, call, page, reading))
        template = _item_path(runner.api, source.shape) if type(first_ids[0]) is int else None
        all_ids = f"numbered({call.sender}, {template!r}, ids, SECONDS)" if template else "ids"
        ids.filling.lines.append(f"{ids.name}.extend({all_ids})")
    if made:
        ids.has_fallback = True
        ids.filling.lines += [f"if not {ids.name}:", block([f"{ids.name}.extend({made.name})"])]
    return ids


def _for_each_page(call: Call, line: str) -> Piece:
    """Of parents from across their list, as many may have nothing."""
    lines = call.piece.lines
    loop = rf"for \1 in \2[:: len(\2) // {_PARENTS} + 1]:"
    first = re.sub(r"(.*) = random\.choice\((.+)\)$", loop, lines[0]) if lines else ""
    inner = [f"page = checked({call.code})", line]
    if first.startswith("for "):
        return Piece([first, block([*lines[1:], *inner])], call.piece.needs)
    return call.then(*inner)


def _pages(source: Source, call: Call) -> list[Any]:
    source.runner.prepare(call.piece, anew=False)
    source.runner.namespace["pages"] = pages = list[Any]()
    source.runner.run(_for_each_page(call, "pages.append(page)"))
    return pages


def _reading(source: Source, page: Any) -> tuple[str, str] | None:
    """The key of the ids, and the code that lists those of `page`."""
    if page.is_html:
        return None if "{" in source.shape else _reading_links(source, page)
    is_of_another = source.operation.shape == "" != source.shape
    found = replies.listed_ids(page.json(), source.parameter, source.noun)
    if is_of_another or not found:
        return None
    way, key = found
    items = f"page.json(){way}"
    return (key, f"[item[{key!r}] for item in {items}]") if key else ("", items)


def _reading_links(source: Source, page: Any) -> tuple[str, str] | None:
    """A link to /books/new or /books/purge looks like one to a book."""
    template = f"{source.shape}/{{}}"
    if linked_ids(page, template):
        return "", f"linked_ids(page, {template!r})"
    names = set(linked_names(page, template))
    others = {each.shape.rpartition("/")[2] for each in source.runner.api.under(source.shape)}
    others |= {name for name in names if effect(Operation("GET", f"/{name}", {})) > Effect.READS}
    but = f", but={sorted(others)!r}" if others else ""
    return ("", f"linked_names(page, {template!r}{but})") if names - others else None


def _is_the_same_for_all(source: Source, call: Call, reading: str, first_ids: Any) -> bool:
    runner = source.runner
    if source.choice.item:
        return False
    with runner.as_another_account(), suppress(Unusable):
        others = runner.run(_for_each_page(call, f"return {reading}"))
        return bool(others == first_ids)
    return False


def _across(source: Source, call: Call, page: Any, reading: str) -> list[str]:
    """The lines that set `ids`."""
    names = [*source.operation.parameters("query")]
    names += re.findall(r'"next": ?"[^"]*[?&](\w+)=', page.content[:2000].decode("latin-1"))
    has_headers = any(each.startswith("headers=") for each in call.arguments)
    for argument, usual in {} if has_headers else _PAGING.items():
        if name := next((each for each in names if plain(each) in usual), None):
            arguments = f"{call.sender}, {call.url}, lambda page: {reading}, SECONDS"
            return [f"ids = paged({arguments}, {argument}={name!r})"]
    return [f"page = checked({call.code})", f"ids = {reading}"]


def _item_path(api: Api, shape: str) -> str | None:
    """As `numbered` takes it, if an item can be read by its id alone."""
    for operation in api.at(f"{shape}/{{}}", "GET") if "{" not in shape else ():
        needs = (*operation.parameters("query").values(), *operation.parameters("header").values())
        if effect(operation) == Effect.READS and not any(each.get("required") for each in needs):
            return path_code(operation.path, ["{}"])
    return None


def counted(source: Source) -> Ids | None:
    """With no list, ids that are numbers may still be found by asking for them."""
    runner, template = source.runner, _item_path(source.runner.api, source.shape)
    example = schema_of(source.operation.parameters("path").get(source.parameter, {})).get(
        "example"
    )
    number = example if type(example) is int else 1
    if not template:
        return None
    ids = source.ids("", number)
    finding = f"numbered({runner.sender}, {template!r}, [{number}], SECONDS)"
    ids.filling = Piece([f"{ids.name}.extend({finding})"])
    runner.run(Piece([f"{runner.sender}.get({template.replace('{}', str(number))!r})"]))
    runner.prepare(Piece([ids.name], [ids]))
    return ids if len(runner.listed(ids)) > 1 else None


def own_account(source: Source, call: Call) -> Ids:
    """From a call such as GET /users/me."""
    reply = source.runner.run(call.then(f"return {call.code}")).json()
    if not (found := replies.created_id(reply, source.parameter, "user")):
        raise Unusable("its reply has no id")
    ids = source.ids(found[1], eval(f"reply{found[0]}", {"reply": reply}))
    ids.filling = call.then(f"{ids.name}.append(checked({call.code}).json(){found[0]})")
    return ids
