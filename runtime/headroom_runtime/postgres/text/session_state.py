"""Commands that put a session back as its `connect` listeners left it.

A function or a trigger can change a session unseen, so they run after every use of a connection.
"""

import re
from collections.abc import Sequence

from psycopg import ConnectionInfo, sql

from headroom_runtime.redaction.sql_text import split

DISCARD_ALL = b"DISCARD ALL"
# What that does, less the parts that would remove the objects below.
_DISCARD_SOME = [b"CLOSE ALL", b"RESET SESSION AUTHORIZATION", b"RESET ALL", b"DISCARD SEQUENCES"]
_OBJECTS = r"""ARRAY(
    SELECT name FROM pg_prepared_statements
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT classid || '.' || objid FROM pg_locks
    WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT objid::text FROM pg_depend
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()
    ORDER BY 1
)::text"""
# The server does not list settings such as `app.tenant`, so it is asked for each dotted name in
# the listeners' statements and in the functions that they may have called. Roles go last, as they
# may not be allowed to set the rest.
_SETTINGS = r"""(
    SELECT string_agg(format('set_config(%L, %L, false)', name, current_setting(name)), ', '
        ORDER BY place)
    FROM (
        SELECT name, 0 FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'
        UNION SELECT dotted[1], 0
        FROM (
            SELECT {listeners}::text
            UNION ALL SELECT prosrc FROM pg_proc WHERE oid >= 16384 AND prosrc ~* '\mset'
        ) AS texts (code), regexp_matches(code, '\w+(?:\.\w+)+', 'g') AS dotted
        WHERE current_setting(dotted[1], true) != ''
        UNION SELECT 'session_authorization', 1 WHERE session_user != {user}
        UNION SELECT 'role', 2 WHERE current_setting('role') != 'none'
    ) AS settings (name, place)
)"""
_SETS = re.compile(r"(?i)\s*(?:SET\s|SELECT\s+(?:pg_catalog\.)?set_config\b)")
# PgBouncer keeps these for each client, and would take their reset for the client's wish.
_KEPT_BY_POOLER = ("application_name", "client_encoding", "DateStyle", "TimeZone")


def baseline_query(listeners: Sequence[str], user: str) -> str:
    """Its answer is for `cleaning`."""
    values = {"listeners": sql.quote(" ".join(listeners)), "user": sql.quote(user)}
    return f"SELECT {_SETTINGS.format_map(values)}, nullif({_OBJECTS}, '{{}}')"


def cleaning(settings: bytes, objects: bytes) -> list[bytes]:
    restore = [b"SELECT " + settings] if settings else []
    if not objects:
        return [DISCARD_ALL, *restore]
    # It fails if a request has added or removed one, and the connection is then replaced.
    check = f"SELECT 1 / ({_OBJECTS} = {sql.quote(objects.decode())})::int"
    return [*_DISCARD_SOME, check.encode(), *restore]


def cleaning_behind_pooler(info: ConnectionInfo) -> list[bytes]:
    kept = ((name, info.parameter_status(name)) for name in _KEPT_BY_POOLER)
    calls = (f"set_config('{name}', {sql.quote(value)}, false)" for name, value in kept if value)
    return cleaning(", ".join(calls).encode(), b"")


def opening_behind_pooler(listeners: Sequence[str]) -> list[bytes]:
    """Each transaction may get another session there, so it repeats the listeners' settings."""
    return [each.encode() for text in listeners for each in split(text) if _SETS.match(each)]
