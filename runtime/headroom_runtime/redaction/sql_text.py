"""Tell the values in a statement from its code, without parsing it."""

import re
from functools import lru_cache
from zlib import crc32

# Each also matches to the end of the text, as a statement may be cut short or wrong.
_STRING = r"'(?:[^']|'')*+(?:'|\Z)"
_ESCAPED_STRING = r"'(?:[^'\\]|''|\\.?)*+(?:'|\Z)"
_DOLLAR_STRING = r"(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)"
_DOUBLE_QUOTED = r'"(?:[^"\\]|""|\\.?)*+(?:"|\Z)'
_NUMBER = r"\.?\d[\w.]*(?:(?<=[eE])[+-]\d+)?"
# Comments may nest, so one that seems to is taken up to the last that ends.
_COMMENT = r"--[^\n]*|/\*(?:(?!/\*).)*?\*/|/\*.*\*/|/\*.*"
_NAME = r'"[^"]*"|`[^`]*`|%\(\w+\)s|[$:]\d+|[^\W\d][\w$]*'


def _tokens(strings: str) -> re.Pattern[str]:
    literal = f"{strings}|{_DOLLAR_STRING}|{_NUMBER}"
    return re.compile(f"(?P<literal>{literal})|(?P<comment>{_COMMENT})|{_NAME}|;", re.DOTALL)


_FINGERPRINTED = 20_000  # characters
_FROM_A_DRIVER = re.compile(r"%(?:\(\w+\))?[sbt]|\$\d+|::\w+|\b(?:array|null|true|false)\b")
_WORD_OR_COMPARISON = r"\w+|[<>=~]+"
_STANDARD = _tokens(f"[eE]{_ESCAPED_STRING}|{_STRING}")
_BY_SYSTEM = dict.fromkeys(("mysql", "mariadb"), _tokens(f"{_ESCAPED_STRING}|{_DOUBLE_QUOTED}"))


def without_literals(statement: str, system: str = "postgresql") -> str:
    """Strings and numbers become `?`, and comments go. Names and placeholders stay."""

    def mask(token: re.Match[str]) -> str:
        return "?" if token["literal"] else " " if token["comment"] else token[0]

    return _BY_SYSTEM.get(system, _STANDARD).sub(mask, statement)


def fingerprint(statement: str) -> str:
    """The same for a statement as an app writes it, and as a driver sends it with its values."""
    return _fingerprint(statement[:_FINGERPRINTED])


@lru_cache(256)
def _fingerprint(statement: str) -> str:
    code = _FROM_A_DRIVER.sub(" ", without_literals(statement).lower())
    return f"{crc32(' '.join(re.findall(_WORD_OR_COMPARISON, code)).encode()):08x}"


def split(text: str) -> list[str]:
    """The statements in a text for PostgreSQL."""
    ends = [token.start() for token in _STANDARD.finditer(text) if token[0] == ";"]
    starts = [0, *(end + 1 for end in ends)]
    return [text[start:end] for start, end in zip(starts, [*ends, len(text)], strict=True)]
