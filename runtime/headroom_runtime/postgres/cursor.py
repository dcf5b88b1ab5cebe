"""Send a statement in the same round trip as its BEGIN and its timeout.

SQLAlchemy still compiles it and converts its values, and psycopg still adapts them.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from psycopg import Error, ProgrammingError, abc, errors
from psycopg.abc import PQGen
from psycopg.adapt import AdaptersMap, PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait
from sqlalchemy.dialects.postgresql.psycopg import PGExecutionContext_psycopg

from headroom_runtime.postgres.abandoned import COPYING
from headroom_runtime.postgres.connection import Guarded

ALONE = "headroom_alone"  # an execution option: the statement is its own transaction
FORMATS = (b"client_encoding", b"DateStyle", b"IntervalStyle", b"TimeZone")
LONGEST_REMEMBERED = 4096
# Looked up once, as that is slow for an enum.
TUPLES_OK, SYNC, READ = ExecStatus.TUPLES_OK, ExecStatus.PIPELINE_SYNC, Wait.R
SUCCESSES = (TUPLES_OK, ExecStatus.COMMAND_OK, ExecStatus.EMPTY_QUERY)


class Converting(Guarded):
    """A connection that OneTrip can use."""

    _transformer: abc.Transformer | None = None
    _formats: tuple[bytes | None, ...] = ()

    @property
    def adapters(self) -> AdaptersMap:
        self._transformer = None  # as whoever asks may change them
        return super().adapters

    def transformer(self) -> abc.Transformer:
        """What converts values. It is kept for as long as a new one would be the same."""
        if not self._transformer:
            self._transformer = Transformer(self)
        return self._transformer

    def follow_formats(self) -> None:
        """Call after a statement that did not ask for `adapters`, as any may change them."""
        if (formats := tuple(map(self.pgconn.parameter_status, FORMATS))) != self._formats:
            self._transformer, self._formats = None, formats


class Context(PGExecutionContext_psycopg):
    def create_default_cursor(self) -> Any:
        pooled, is_alone = self.root_connection.connection, ALONE in self.execution_options
        # With no values, a text may hold several statements, which only a usual cursor can send.
        if is_alone or (self.compiled and not self.executemany and any(self.compiled_parameters)):
            # An AsyncSession turns to the usual cursor later, where none could be made.
            parts: Any = pooled.info.get("headroom_cursor")
            if not parts:
                parts = pooled.driver_connection, pooled.dbapi_connection, pooled.cursor()
                pooled.info["headroom_cursor"] = parts
            if parts[0].needs_begin():
                return OneTrip(is_alone, *parts)
        return pooled.cursor()


class Columns(Sequence[Any]):
    """Read only when asked for, as SQLAlchemy remembers the columns of most statements."""

    def __init__(self, result: PGresult, encoding: str) -> None:
        self.result, self.encoding = result, encoding

    def __len__(self) -> int:
        return self.result.nfields

    def __getitem__(self, index: Any) -> Any:
        number = range(len(self))[index]
        name = (self.result.fname(number) or b"").decode(self.encoding)
        return name, self.result.ftype(number), None, None, None, None, None


class OneTrip:
    """A DBAPI cursor for one statement. Whatever else is asked of it goes to a usual one."""

    description: Sequence[tuple[Any, ...]] | None = None
    rowcount, arraysize = -1, 1

    def __init__(self, is_alone: bool, driver: Converting, dbapi: Any, usual: Any) -> None:
        self.connection, self._dbapi, self._usual, self._is_alone = driver, dbapi, usual, is_alone
        self._rows: list[Any] = []  # the next one last

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def execute(self, statement: str, values: Any = None) -> None:
        if not (isinstance(values, dict) and self.connection.needs_begin()):
            return self._execute_as_usual(statement, values)
        self.connection.look_for_timeout(statement, values)
        operation, dbapi = self._round_trip(statement, values), self._dbapi
        if dbapi is self.connection:
            self._dbapi.wait(operation)
        else:
            dbapi.run_async(lambda driver: driver.wait(operation))

    def _execute_as_usual(self, statement: str, values: Any) -> None:
        """An event listener is using the cursor. What it begins, the statement joins."""
        cursor = self._dbapi.cursor()
        cursor.execute(statement, values)
        self.description, self.rowcount = cursor.description, cursor.rowcount
        self._rows = cursor.fetchall()[::-1] if self.description is not None else []
        cursor.close()

    def _round_trip(self, statement: str, values: Mapping[str, Any]) -> PQGen[None]:
        connection, adapter = self.connection, self.connection.transformer()
        number = _remembered if len(statement) < LONGEST_REMEMBERED else _numbered
        query, names, formats = number(statement, adapter.encoding)
        dumped = adapter.dump_sequence([values[name] for name in names], formats)
        opening = connection.lone_opening() if self._is_alone else connection.opening()
        result = yield from _exchange(
            connection, opening, query, dumped, adapter.types, adapter.formats
        )
        connection.follow_formats()
        if result.status == TUPLES_OK:
            (adapter := connection.transformer()).set_pgresult(result)
            self.description, self.rowcount = Columns(result, adapter.encoding), result.ntuples
            self._rows = adapter.load_rows(0, self.rowcount, tuple)[::-1]
            adapter.set_pgresult(None)
        elif result.command_tuples is not None:
            self.rowcount = result.command_tuples

    def fetchone(self) -> Any:
        return self._rows.pop() if self._rows else None

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return [self._rows.pop() for _ in range(min(size or self.arraysize, len(self._rows)))]

    def fetchall(self) -> list[Any]:
        rows, self._rows = self._rows[::-1], []
        return rows

    def close(self) -> None:
        self._rows = []


def _exchange(connection: Guarded, opening: list[bytes], *statement: Any) -> PQGen[PGresult]:
    """With no BEGIN among the commands, the server commits them all at the end, or none."""
    pgconn = connection.pgconn
    failure: Error | None = None
    pgconn.enter_pipeline_mode()
    for command in opening:
        pgconn.send_query_params(command, None)
    pgconn.send_flush_request()  # their answer shows that the server is there, and has begun
    try:
        pgconn.send_query_params(*statement)
    except Error as error:  # too many values, for one
        failure = error
    pgconn.pipeline_sync()
    connection.expects_quick_answer = True
    while pgconn.flush():
        if (yield Wait.RW):
            pgconn.consume_input()
    while True:
        while pgconn.is_busy():
            if (yield READ):
                pgconn.consume_input()
        result, connection.expects_quick_answer = pgconn.get_result(), False
        if result and result.status in SUCCESSES:
            last = result
            pgconn.get_result()  # None, which ends each command's results
        elif result and result.status == SYNC:
            pgconn.exit_pipeline_mode()
            break
        elif result and result.status in COPYING:
            raise ProgrammingError("COPY needs a cursor's copy()")
        elif result:
            failure = failure or errors.error_from_result(result, connection.info.encoding)
        elif connection.closed:
            raise failure or errors.OperationalError("the connection is lost")
    if failure:
        raise failure
    return last


class _Numbers(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return self.setdefault(name, f"${len(self) + 1}")


def _numbered(statement: str, encoding: str) -> tuple[bytes, list[str], list[PyFormat]]:
    """Turns each `%(name)s` into the server's `$1`."""
    names = _Numbers()
    return (statement % names).encode(encoding), list(names), [PyFormat.AUTO] * len(names)


_remembered = lru_cache(500)(_numbered)
