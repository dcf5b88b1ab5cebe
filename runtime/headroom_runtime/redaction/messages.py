"""Keep users' data out of what libraries say of their errors.

A database quotes the row that it refused, an HTTP client its URL, and a validator its input. Errors
are known by their attributes, so that this imports none of those libraries.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from traceback import walk_tb
from typing import Any

from headroom_runtime.redaction.sql_text import without_literals

HIDDEN = "[hidden]"
# The SQLSTATE classes whose first line names only tables, columns, roles and the like.
_STATES_WITHOUT_VALUES = re.compile("08|0A|23|25|28|2B|3D|3F|40|42(?!601)|53|55|57")
_FIRST_VALUE = re.compile(r"""(?s)(?:["':\n]|(?<![\w$])-?\d).*""")
_QUOTED = re.compile(r"""(?s)b?['"].*['"]""")
_HTTP_LIBRARIES = re.compile("aiohttp|h11|httpcore2?|httpx2?|requests|urllib3")
_CALLED_PATH = re.compile(
    r"""(url:? '?|location: '|url='|url=URL\(')(\w+://[^/\s']*)?/[^\s]*[^\s',)]"""
)
# What an HTTP client or one of Python's own conversions says before the text that it refuses.
_REFUSAL = (
    r"header value:?|for int\(\) with base \d+:|string to float:|isoformat string:|: time data"
)
_REFUSED_TEXT = re.compile(rf"""((?:{_REFUSAL}) )b?['"].*""")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/]*@")
_WORD_WITH_QUERY = re.compile(r"""(?<![^\s"])([^\s"?]*+\?)([^\s"]*+)""")
_URL_START = re.compile(r"://|(?:^|['=(])/")
_GROUP_MARGIN = re.compile(r"(?m)^ +\| ")  # in the traceback of an exception group
# pydantic's, which for one missing setting is all the others. It is cut to about 50 characters.
_VALIDATED_INPUT = re.compile(r"(?s)input_value=.{0,400}?, (?=input_type=)")


def masked(text: str) -> str:
    """Less what any text shows to be a secret: a URL's query and login, and quoted inputs."""
    if "?" in text:
        text = _WORD_WITH_QUERY.sub(_without_query, text)
    if "@" in text:
        text = _LOGIN_IN_URL.sub("", text)
    return _REFUSED_TEXT.sub(rf"\1{HIDDEN}", _VALIDATED_INPUT.sub("", text))


def _without_query(word: re.Match[str]) -> str:
    address, query = word[1], word[2].rstrip("',.)")
    if not (query and _URL_START.search(address)):
        return word[0]
    return address + HIDDEN + word[2].removeprefix(query)


def without_values(text: str, *quoted: object) -> str:
    """For a text that may quote the errors among `quoted`, or any that is chained to them."""
    for unsafe, safe in _replacements(quoted):
        for margin in {"", *_GROUP_MARGIN.findall(text)}:
            text = text.replace(unsafe.replace("\n", f"\n{margin}"), safe)
        text = text.replace(repr(unsafe)[1:-1], safe)
    return masked(text)


def scrub(error: BaseException) -> None:
    """Change the error itself, so that it is safe however the app prints or reports it."""
    for each in _chain([error], with_context=False):
        if (safe := _safe_message(each)) not in (None, str(each)):
            each.args = (safe,)
        if isinstance(statement := getattr(each, "statement", None), str):
            each.statement = without_literals(statement)  # type: ignore[attr-defined]
    if (wrapped := getattr(error, "orig", None)) is not None:  # by SQLAlchemy, which quotes it
        error.args = (f"({type(wrapped).__module__}.{type(wrapped).__name__}) {wrapped}",)


def _replacements(quoted: Iterable[object]) -> list[tuple[str, str]]:
    found = {}
    for each in _chain(quoted, with_context=True):
        with suppress(Exception):  # an error's own `__str__` may fail
            if (safe := _safe_message(each)) is not None:
                found[str(each).rstrip("\n")] = safe
            if isinstance(statement := getattr(each, "statement", None), str):
                text = str(each)
                found[text[text.index("[SQL: ") :]] = f"[SQL: {without_literals(statement)}]"
    changed = [(unsafe, safe) for unsafe, safe in found.items() if unsafe and unsafe != safe]
    return sorted(changed, key=lambda pair: -len(pair[0]))  # as one may contain another


def _chain(errors: Iterable[object], with_context: bool) -> Iterator[BaseException]:
    waiting, seen = list(errors), set()
    while waiting:
        if isinstance(error := waiting.pop(), BaseException) and id(error) not in seen:
            seen.add(id(error))
            yield error
            waiting += [error.__cause__, error.__context__ if with_context else None]
            waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def _safe_message(error: Any) -> str | None:
    """None for an error that is not known to quote values."""
    library = type(error).__module__.partition(".")[0]
    if hasattr(error, "diag"):  # psycopg and psycopg2
        diag = error.diag
        text = ". ".join(filter(None, (diag.message_primary, diag.message_hint)))
        state = diag.sqlstate
        return _database_message(error, text if state else str(error), state, diag.source_function)
    if library == "asyncpg":
        source = getattr(error, "server_source_function", None)
        return _database_message(error, error.args[0], getattr(error, "sqlstate", None), source)
    if _HTTP_LIBRARIES.fullmatch(library):
        return masked(_CALLED_PATH.sub(rf"\1\2/{HIDDEN}", str(error)))
    if library == "fastapi" and hasattr(error, "errors"):
        return "; ".join(f"{each['loc']}: {each['msg']}" for each in error.errors())
    if _raised_in(error) == "sqlalchemy.sql.sqltypes":  # a value that does not fit its column
        return _QUOTED.sub(HIDDEN, str(error))
    return None


def _database_message(error: Exception, text: str, state: str | None, source: str | None) -> str:
    """With no detail and no context, as those quote rows and statements."""
    if source in ("exec_stmt_raise", "exec_stmt_assert"):
        return f"a database function raised SQLSTATE {state}"
    is_data_error = any(kind.__name__ == "DataError" for kind in type(error).__mro__)
    is_safe = _STATES_WITHOUT_VALUES.match(state) if state else not is_data_error
    value = None if is_safe else _FIRST_VALUE.search(text)
    return f"{text[: value.start()].rstrip()} {HIDDEN}" if value else text


def _raised_in(error: BaseException) -> str:
    """The name of the module."""
    frames = [frame for frame, _line in walk_tb(error.__traceback__)]
    return str(frames[-1].f_globals.get("__name__")) if frames else ""
