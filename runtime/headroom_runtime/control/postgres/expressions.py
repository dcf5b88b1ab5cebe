"""Read an expression as PostgreSQL prints it, which is with every operation in brackets."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation

NAME = r'"(?:[^"]|"")*"|[^\W\d][\w$]*'
STRING = r"'(?:[^']|'')*'"
_TYPE = (
    rf"::(?:(?:{NAME})\.)?(?:{NAME})(?: varying| precision)?(?:\([\d,]+\))?"
    r"(?: with(?:out)? time zone)?(?:\[\])?"
)
_TOKEN = re.compile(
    rf"(?P<string>{STRING})|{_TYPE}|(?P<name>{NAME})(?P<call>\()?|(?P<number>\d+(?:\.\d+)?)"
)
_QUOTED_OR_ANY = re.compile(rf'{STRING}|"(?:[^"]|"")*"|.', re.DOTALL)


def names(expression: str, known: Collection[str]) -> list[str]:
    """The columns that it uses, in their order."""
    used = (token["name"] for token in _TOKEN.finditer(expression) if not token["call"])
    return [name for name in dict.fromkeys(used) if name in known]


def with_names_replaced(expression: str, replacements: Mapping[str, str]) -> str:
    def replace(token: re.Match[str]) -> str:
        return token[0] if token["call"] else replacements.get(token["name"], token[0])

    return _TOKEN.sub(replace, expression)


def strings(expression: str) -> list[str]:
    quoted = (token["string"] for token in _TOKEN.finditer(expression) if token["string"])
    return list(dict.fromkeys(text[1:-1].replace("''", "'") for text in quoted))


def numbers(expression: str) -> list[Decimal]:
    """From the least up. A negative or a large one is printed as a string."""
    found = {Decimal(token["number"]) for token in _TOKEN.finditer(expression) if token["number"]}
    for text in strings(expression):
        with suppress(InvalidOperation):
            found |= {Decimal(text)} if Decimal(text).is_finite() else set()
    return sorted(found)


def _outside_brackets(expression: str) -> Iterator[int]:
    depth = 0
    for token in _QUOTED_OR_ANY.finditer(expression):
        if not depth:
            yield token.start()
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))


def unbracketed(expression: str) -> str:
    while expression.startswith("(") and list(_outside_brackets(expression)) == [0]:
        expression = expression[1:-1]
    return expression


def split(expression: str, separator: str) -> list[str]:
    """At its top level alone."""
    expression, parts, start = unbracketed(expression), [], 0
    for position in _outside_brackets(expression):
        if position >= start and expression.startswith(separator, position):
            parts.append(expression[start:position])
            start = position + len(separator)
    return [*parts, expression[start:]]


def conditions(expression: str, joined_by: Collection[str] = ("AND",)) -> list[str]:
    """Without their brackets."""
    for word in joined_by:
        if len(parts := split(expression, f" {word} ")) > 1:
            return [each for part in parts for each in conditions(part, joined_by)]
    return [unbracketed(expression)]
