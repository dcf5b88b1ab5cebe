"""What a statement may do, as far as its text shows. In doubt, it may write."""

import re
from functools import lru_cache
from typing import NamedTuple

from headroom_runtime.redaction.sql_text import split, without_literals

LONGEST_REMEMBERED = 4096
_READS = {"select", "with", "values", "table", "show", "explain", "declare", "fetch", "close"}
_READS |= {"set", "reset", "lock", "savepoint", "release", "rollback"}
_WRITE_IN_A_READ = re.compile(r"\b(?:insert|delete|merge|into|(?<!for )(?<!key )update)\b")
_CALL = re.compile(r'([\w$]+)"?\s*\(')
# Words that may stand before a bracket in a read: keywords, and functions that store nothing.
HARMLESS_CALLS = b"""
SELECT string_agg(name, ' ') FROM (
    SELECT word FROM pg_get_keywords() UNION SELECT proname FROM pg_proc
    EXCEPT SELECT proname FROM pg_proc WHERE provolatile = 'v'
    AND (oid >= 16384 OR proname ~ '^(setval|pg_notify|pg_logical_emit_message|lo_.*|lowrite)$')
) AS calls (name)"""  # below that oid are PostgreSQL's own


class Traits(NamedTuple):
    writes: bool
    calls: frozenset[str]  # any of which may write
    may_set_timeout: bool
    sets_read_only: bool


def _traits(statement: str) -> Traits:
    text = statement.lower()
    # A batch of rows is long, and its first word says enough.
    is_batch = len(text) > LONGEST_REMEMBERED and text.startswith(("insert", "update", "delete"))
    code = text[:6] if is_batch else without_literals(text)
    verbs = {verb for each in split(code) for verb in re.findall(r"\w+", each)[:1]}
    return Traits(
        writes=not verbs <= _READS or bool(_WRITE_IN_A_READ.search(code)),
        calls=frozenset(_CALL.findall(code)),
        may_set_timeout="statement_timeout" in text or "set_config" in text,
        sets_read_only="read only" in code or "transaction_read_only" in text,
    )


_remembered = lru_cache(500)(_traits)


def traits(statement: str) -> Traits:
    return (_remembered if len(statement) < LONGEST_REMEMBERED else _traits)(statement)
