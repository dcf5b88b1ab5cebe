"""Reads from an operation's description what it may do to data. Many APIs delete with a GET."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache

from headroom.commands.scenario.api.description import Api, Operation, schema_of, shape_of
from headroom.commands.scenario.api.replies import singular

NOT_OURS = "not sent, as it could delete or change something that was not made here"


class Effect(IntEnum):
    READS = 0
    ADDS = 1
    CHANGES = 2
    DELETES = 3


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These mean nothing else, so they count wherever they stand, even in "harddelete".
_SURELY_DELETES = re.compile(r"(delete|remove|destroy|purge|erase|truncate)(?!(d|ed|r)\b)")
_DELETES = _words(
    "clean cleanup clear del discard drop evict flush kill logoff logout nuke prune reset revoke "
    "rm shutdown signout terminate unlink wipe"
)
# These may be nouns too, so they count only where a verb would stand.
_CHANGES = _words(
    "abort accept activate anonymise anonymize apply approve archive assign ban block cancel "
    "change close complete confirm deactivate decline decrement demote disable disconnect dismiss "
    "edit empty enable expire finish forget hide increment invalidate leave lock mark merge "
    "migrate modify move overwrite pause promote publish rebuild refund regenerate reindex reject "
    "rename reopen replace restart restore resume retire revert rollback rotate seed set stop "
    "suspend sync toggle trash unassign unblock undo unfollow unlike unlock unpublish unsubscribe "
    "update upsert void withdraw"
)
_ADDS = _words(
    "add buy clone create duplicate follow insert like pay save send submit subscribe upvote"
)
_READS = _words("download fetch find get list read retrieve search show view")
_HARMLESS = _READS | _words("check count filter login lookup new query register signup validate")
_ARTICLES = _words("a all an the this")
# A POST to one of these replaces what is there.
_SINGLETONS = _words("config configuration me password permissions preferences profile settings")
_OWN_ACCOUNT = re.compile(
    r"(api |v |auth |users |accounts |current )*"
    r"(me|self|user|logout|signout|session|token"
    r"|((change|edit|set|update) )?(account|password|profile))"
    r"( (avatar|bio|change|deactivate|delete|edit|email|image|logout|me|password|photo|picture"
    r"|preferences|profile|settings|update))*"
)
_BY_METHOD = {
    "GET": Effect.READS,
    "HEAD": Effect.READS,
    "POST": Effect.ADDS,
    "PUT": Effect.CHANGES,
    "PATCH": Effect.CHANGES,
    "DELETE": Effect.DELETES,
}


def words_in(text: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return re.findall("[a-z]+", re.sub(r"(log|sign|shut)[\W_](out|off|down)\b", r"\1\2", spaced))


def says_delete(text: str) -> bool:
    return bool(_SURELY_DELETES.search(" ".join(words_in(text))))


def path_deletes(path: str) -> bool:
    return says_delete(shape_of(path)) or not _DELETES.isdisjoint(words_in(shape_of(path)))


@cache
def effect(operation: Operation) -> Effect:
    """The worst that its method, path, names and parameters suggest."""
    identifier, summary, description = (
        str(operation.spec.get(key) or "") for key in ("operationId", "summary", "description")
    )
    names = [identifier, summary, *(str(each) for each in _choices(operation))]
    if path_deletes(operation.path) or any(map(says_delete, names)):
        return Effect.DELETES
    verbs = [*_verb_of_sentence(summary), *_verb_of_sentence(description)]
    verbs += [word for name in names for word in words_in(name)[:1]]
    last = words_in(_last_segment(operation.path))
    # "Get Archive" says that /archive is a noun.
    if _READS.isdisjoint(words_in(summary)[:1]):
        verbs += last[:1] + last[-1:]
    if operation.method == "POST" and _SINGLETONS.intersection(last[-1:]):
        verbs.append("replace")
    return max([_BY_METHOD[operation.method], *map(_of_verb, verbs)])


def is_about_own_account(operation: Operation) -> bool:
    """As /users/me and /auth/logout are, which can reach nobody but the sender."""
    words = " ".join(words_in(operation.path))
    is_named_so = _OWN_ACCOUNT.fullmatch(words) or "/me/" in operation.path
    return "{" not in operation.path and bool(is_named_so)


def says_sign_up(path: str) -> bool:
    return bool(re.fullmatch(r"(?i)[^{]*/(sign[-_]?up|register|registration|join)/?", path))


def says_login(path: str) -> bool:
    words = "(log|sign)[-_]?in|(access[-_]?|obtain[-_]?)?tokens?|sessions?|auth(enticate)?"
    words += "|jwt(/create)?"
    return bool(re.fullmatch(rf"(?i)[^{{]*[-_/]({words})(/(new|password|pair))?/?", path))


def is_a_verb_that_writes(text: str) -> bool:
    """For a value, such as the "delete" of ?action=delete."""
    words = words_in(text)
    return len(words) == 1 and _of_verb(words[0]) > Effect.ADDS


def adds_to_collection(operation: Operation) -> bool:
    """POST /books/{id}/reviews leaves the book as it is. An unknown verb there may not."""
    last = _last_segment(operation.collection)
    is_named_so = singular(last) != last or not _ADDS.isdisjoint(words_in(last))
    return is_named_so and not shape_of(operation.path).endswith("}")


def adds_an_item(operation: Operation, api: Api) -> bool:
    return adds_to_collection(operation) or api.has_items(operation.collection)


def may_alter(operation: Operation, api: Api) -> bool:
    """Whether it could change an item that exists."""
    does = effect(operation)
    if does != Effect.ADDS or adds_an_item(operation, api):
        return does > Effect.ADDS
    collection = _collection_acted_on(operation)
    return "{" in operation.path or bool(collection and api.has_items(collection))


def _collection_acted_on(operation: Operation) -> str | None:
    """The shape before an unknown verb, as in POST /books:vacuum, which could reach every item."""
    last = _last_segment(operation.path)
    if _HARMLESS.intersection(words_in(last)) or shape_of(operation.path).endswith("}"):
        return None
    return shape_of(operation.path).removesuffix(last).rstrip("/:")


def _last_segment(path: str) -> str:
    """The last that is not a parameter: "archive" for /books/{id}:archive and /archive/{id}."""
    return re.split("[/:]", shape_of(path).replace("{}", "").rstrip("/:"))[-1]


def _verb_of_sentence(text: str) -> list[str]:
    """As in "Cancels the order", but not "Stops near a place"."""
    words = words_in(text)
    return [words[0], words[0].removesuffix("s")] if _ARTICLES.intersection(words[1:2]) else []


def _of_verb(word: str) -> Effect:
    if word in _DELETES or says_delete(word):
        return Effect.DELETES
    if word in _CHANGES:
        return Effect.CHANGES
    return Effect.ADDS if word in _ADDS else Effect.READS


def _choices(operation: Operation) -> Iterator[object]:
    """What its parameters will say, as in ?action=archive."""
    for place in ("path", "query"):
        for name, parameter in operation.parameters(place).items():
            if place == "path" or parameter.get("required"):
                schema = schema_of(parameter)
                yield from (schema.get("enum") or ())[:1]
                yield from map(schema.get, ("const", "example", "default"))
                if schema.get("type") == "boolean":
                    yield name
