"""Find the ids in a reply, and the names that go together."""

import re
from collections.abc import Iterator
from typing import Any

SURE_KEYS = ("id", "uuid", "pk", "slug")
USUAL_KEYS = (*SURE_KEYS, "key", "code", "name")
# The names of fields, headers and parameters whose values must not be written anywhere.
SECRET = re.compile(
    r"(?i)pass(word|wd|phrase|code)|^(pass|pwd|sig|sid|otp|code|ticket|access|refresh)$|token|secret"
    r"|(^|api.?|access.?|x-)key$|signature|credential|session|auth($|[^o]|oriz)|jwt|[cx]srf|cookie"
)
PASSWORD = re.compile(r"(?i)pass(word|wd|phrase)|^(pass|pwd)\d?$|^confirm(ation)?$")
# Such as a JWT, which may stand under any name.
TOKEN = re.compile(r"eyJ[\w-]{8,}")
IN_LOCATION = '.headers["Location"].partition("?")[0].rstrip("/").rpartition("/")[2]'
TOKEN_PREFIXES = ("Bearer ", "Token ", "JWT ", "")
_TOKEN_KEYS = ("accesstoken", "token", "access", "jwt", "authtoken", "idtoken", "key", "apikey", "")


def plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def singular(noun: str) -> str:
    return re.sub(r"(?<=ss|sh|ch|us)es$|(?<=x)es$|(?<![su])s$", "", re.sub("ies$", "y", noun))


def noun_of(path: str) -> str:
    """ "review" for /books/{id}/reviews."""
    return singular(re.sub(r"(/\{[^/]*\})*/?$", "", path).rpartition("/")[2])


def referred_to(field: str) -> tuple[str, str] | None:
    """("author", "id") for author_id, authorId and author_ids."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", field).lower()
    found = re.fullmatch(r"(.+)[_-](id|uuid|pk|slug|sku|code|key|name|number)s?", words)
    return (plain(found[1]), found[2]) if found else None


def names_item(field: str) -> bool:
    """Whether a field holds the id of something, or several."""
    return singular(plain(field)) in SURE_KEYS or bool(referred_to(field))


def key_in(item: Any, parameter: str, noun: str, usual: tuple[str, ...] = USUAL_KEYS) -> str | None:
    """Which of an item's fields a path's parameter stands for."""
    if not isinstance(item, dict):
        return None
    keys = {plain(key): key for key, value in item.items() if type(value) in (int, str)}
    wanted = plain(parameter)
    likely = (wanted, wanted.removeprefix(plain(noun)), f"{plain(noun)}id", *usual)
    return next((keys[name] for name in likely if name in keys), None)


def parts(reply: Any) -> Iterator[tuple[str, Any]]:
    """The reply and what it wraps, outermost first, each with the subscripts that lead to it."""
    level = [("", reply)]
    for _ in range(4):
        yield from level
        level = [
            (f"{way}[{key!r}]", value)
            for way, part in level
            if isinstance(part, dict)
            for key, value in part.items()
        ]


def token_in(reply: Any, is_to_refresh: bool = False) -> str | None:
    """The subscripts that lead to it, in the reply to a login."""
    texts = {
        plain(way.rpartition("[")[2]): way or "[:]"
        for way, part in reversed(list(parts(reply)))
        if isinstance(part, str) and len(part) >= 8
    }
    others = (
        key for key in texts if key.endswith("token") and not re.search("refresh|[cx]srf", key)
    )
    keys = ("refreshtoken", "refresh") if is_to_refresh else (*_TOKEN_KEYS, *others)
    return next((texts[key] for key in keys if key in texts), None)


def created_id(reply: Any, parameter: str, noun: str) -> tuple[str, str] | None:
    """The subscripts that lead to it, and its key."""
    # Anything else that it holds, such as its owner, has an id too, and must not be deleted.
    wrappers = {"data", "result", "item", noun}
    own = [each for each in parts(reply) if set(re.findall(r"\['(.*?)'\]", each[0])) <= wrappers]
    # An envelope may have a `code` of its own.
    for usual, candidates in ((SURE_KEYS, own), (USUAL_KEYS, own[::-1])):
        for way, part in candidates:
            if key := key_in(part, parameter, noun, usual):
                return f"{way}[{key!r}]", key
    return None


def listed_ids(reply: Any, parameter: str, noun: str) -> tuple[str, str | None] | None:
    """The subscripts that lead to the list, and each item's key, unless the items are ids."""
    lists = [(way, part) for way, part in parts(reply) if isinstance(part, list) and part]
    lists.sort(
        key=lambda found: not re.search(f"{re.escape(noun[:-1])}|item|result|data", found[0])
    )
    for way, items in lists:
        key = key_in(items[0], parameter, noun)
        if key or type(items[0]) in (int, str):
            return way, key
    return None
