"""Text that suits a column's name, so that the app can read it and an index is of real size."""

import re
from collections.abc import Callable
from typing import NamedTuple

from headroom_runtime.control.postgres.rows.values import patterns, words
from headroom_runtime.control.postgres.rows.values.chance import Chance

_STATES = ("active", "pending", "closed", "open", "draft")
_ROOM_FOR_A_NUMBER = 11


class Style(NamedTuple):
    names: str  # of the columns that it suits
    length: int  # that a column must allow
    make: Callable[[Chance], str]
    can_be_distinct: bool = True


def _handle(chance: Chance) -> str:
    return f"{words.word(chance)} || n"


STYLES = (
    Style(r".*e_?mail(_address)?", 36, lambda chance: f"{_handle(chance)} || '@example.com'"),
    Style(
        r"(.*_)?(ur[il]|link|website|homepage)",
        44,
        lambda chance: f"'https://example.com/' || {_handle(chance)}",
    ),
    Style(r"(.*_)?(uuid|guid)", 36, lambda chance: f"{uuid(chance)}::text"),
    Style(r"(.*_)?(token|hash|digest|secret|password|salt)", 32, Chance.digest),
    Style(r"(.*_)?(phone|mobile)(_number)?", 12, lambda c: patterns.matching(r"\+1555\d{7}", c)),
    Style(r"(.*_)?(zip|postal_code|number)", 7, lambda chance: patterns.matching(r"\d{7}", chance)),
    Style(r"(.*_)?(slug|username|login|handle|key|code|sku|path|id)", 24, _handle),
    Style(r"(.*_)?json", 24, lambda chance: "jsonb_build_object('n', n)::text"),
    Style(r"(.*_)?(status|state|kind|type|role|category)", 7, lambda c: c.one_of(_STATES), False),
    Style(r"(.*_)?currency", 3, lambda chance: chance.one_of(("USD", "EUR", "JPY")), False),
    Style(r"(.*_)?(language|locale)", 2, lambda chance: chance.one_of(("en", "de", "fr")), False),
    Style(r"(first|last|nick)_?name|city|country|tag", 14, words.word, False),
)
# The most characters that words take in a column with such a name.
_LENGTHS = {
    r"(.*_)?(body|text|content|description|bio|summary|message|comment|notes?|html)": 800,
    r"(.*_)?(name|author)": 16,
}
_USUAL_LENGTH = 64


def uuid(chance: Chance, number: str = "n") -> str:
    """Of version 4, as an app may check."""
    digest = chance.digest(number)
    return f"overlay(overlay({digest} PLACING '4' FROM 13) PLACING '8' FROM 17)::uuid"


def usual(name: str, chance: Chance, limit: int | None) -> str:
    for style in STYLES:
        fits = (
            limit or style.length
        ) >= style.length and style.can_be_distinct >= chance.is_distinct
        if fits and re.fullmatch(style.names, name):
            return style.make(chance)
    suited = (length for names, length in _LENGTHS.items() if re.fullmatch(names, name))
    length = next(suited, _USUAL_LENGTH)
    room = (limit or length + _ROOM_FOR_A_NUMBER) - (
        _ROOM_FOR_A_NUMBER if chance.is_distinct else 0
    )
    if limit and room < _ROOM_FOR_A_NUMBER:
        return patterns.matching(f"[A-Z]{{{limit}}}", chance)
    phrase = words.phrase(chance, min(length, room))
    return f"{phrase} || ' ' || n" if chance.is_distinct else phrase
