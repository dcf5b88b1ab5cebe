"""Text that matches a regular expression. The row's number can be written into it."""

import re
import string
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined,unused-ignore]
from typing import Any

from psycopg.sql import quote

from headroom_runtime.control.postgres.rows.values.chance import Chance

_POSIX_CLASSES = {
    "alnum": "A-Za-z0-9",
    "alpha": "A-Za-z",
    "digit": "0-9",
    "lower": "a-z",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-f",
}
# Of a set of characters, only the first of these kinds that it holds is used.
_KINDS = (string.digits + string.ascii_lowercase, string.ascii_uppercase, string.punctuation + " ")
_LARGEST = 2**62
_LONGEST = 1000


def matching(pattern: str, chance: Chance, repeats: int = 8) -> str:
    """`repeats` is the count to take where the pattern leaves it open. Raises ValueError."""
    for name, characters in _POSIX_CLASSES.items():
        pattern = pattern.replace(f"[:{name}:]", characters)
    try:
        places = list(_places(_parser.parse(pattern), repeats))
    except (re.error, OverflowError) as error:
        raise ValueError(error) from None
    parts: list[str] = []
    unit = 1
    for characters in reversed(places[:_LONGEST]):
        if len(characters) == 1:
            parts.append(quote(characters))
            continue
        if unit * len(characters) > _LARGEST:
            chance, unit = chance.another("more"), 1
        digit = f"{chance.below(_LARGEST)} / {unit} % {len(characters)}"
        parts.append(f"substr({quote(characters)}, 1 + ({digit})::int, 1)")
        unit *= len(characters)
    return f"array_to_string(ARRAY[{', '.join(reversed(parts))}]::text[], '')"


def of_like(pattern: str) -> str:
    return re.escape(pattern).replace("%", "[a-z]+").replace("_", "[a-z]")


def _places(parsed: Any, repeats: int) -> Iterator[str]:
    """For each place in the text, the characters that may stand there."""
    for operation, given in parsed:
        match operation.name:
            case "LITERAL":
                yield chr(given)
            case "ANY" | "NOT_LITERAL":
                yield string.ascii_lowercase
            case "IN":
                kinds = ("".join(each for each in kind if _is_in(each, given)) for kind in _KINDS)
                yield next(filter(None, kinds), "")
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = given
                once = list(_places(inner, repeats))
                wanted = repeats if len(once) == 1 and len(once[0]) > 1 and most > 1 else least
                yield from once * min(max(least, wanted), most, _LONGEST)
            case "SUBPATTERN":
                yield from _places(given[-1], repeats)
            case "BRANCH":
                yield from max((list(_places(each, repeats)) for each in given[1]), key=len)


def _is_in(character: str, items: Any) -> bool:
    is_in = False
    for operation, given in items:
        match operation.name:
            case "LITERAL":
                is_in |= ord(character) == given
            case "RANGE":
                is_in |= given[0] <= ord(character) <= given[1]
            case "CATEGORY":
                letter = given.name.rpartition("_")[2][0]  # of DIGIT, SPACE or WORD
                is_in |= bool(re.match(f"\\{letter.lower()}", character)) != ("NOT" in given.name)
    return not is_in if items[0][0].name == "NEGATE" else is_in
