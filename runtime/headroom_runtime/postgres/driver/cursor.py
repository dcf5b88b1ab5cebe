"""Send a statement in the same round trip as its BEGIN and its timeout.

SQLAlchemy still compiles it and converts its values, and psycopg still adapts them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from psycopg import abc
from psycopg.adapt import AdaptersMap, PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from headroom_runtime.postgres.driver.connection import Operation
from headroom_runtime.postgres.driver.transactions import TransactionConnection, call
from headroom_runtime.postgres.text.statements import LONGEST_REMEMBERED

# An execution option, for a statement that must be only one. True if it commits too.
ALONE = "headroom_alone"
FORMATS = (b"client_encoding", b"DateStyle", b"IntervalStyle", b"TimeZone")
TUPLES_OK = ExecStatus.TUPLES_OK  # looked up once, as that is slow for an enum


class PipelineConnection(TransactionConnection):
    """A connection that PipelineCursor can use."""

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


class PipelineContext:
    """A mixin for the dialect's execution context, which chooses each statement's cursor."""

    def create_cursor(self: Any) -> Any:
        if self.execution_options.get("stream_results"):
            return super().create_cursor()  # type: ignore[misc]
        pooled, is_alone = self.root_connection.connection, ALONE in self.execution_options
        # With no values, a text may hold several statements, which only a usual cursor can send.
        if is_alone or (self.compiled and not self.executemany and any(self.compiled_parameters)):
            # An AsyncSession turns to the usual cursor later, where none could be made.
            parts: Any = pooled.info.get("headroom_cursor")
            if not parts:
                parts = pooled.driver_connection, pooled.dbapi_connection, pooled.cursor()
                pooled.info["headroom_cursor"] = parts
            if parts[0].needs_begin():
                return PipelineCursor(*parts)
        return pooled.cursor()

    def pre_exec(self: Any) -> None:
        """Not before now, as the cursor may have run statements for columns' defaults."""
        if self.execution_options.get(ALONE) and isinstance(self.cursor, PipelineCursor):
            self.cursor.commits = True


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


class PipelineCursor:
    """A DBAPI cursor for one statement. Whatever else is asked of it goes to a usual one."""

    description: Sequence[tuple[Any, ...]] | None = None
    rowcount, arraysize = -1, 1
    commits = False

    def __init__(self, driver: PipelineConnection, dbapi: Any, usual: Any) -> None:
        self.connection, self._dbapi, self._usual = driver, dbapi, usual
        self._rows: Iterator[Any] = iter(())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def execute(self, statement: str, values: Any = None) -> None:
        if not (isinstance(values, dict) and self.connection.needs_begin()):
            return self._execute_as_usual(statement, values)
        self.connection.track(statement, values)
        call(self._dbapi, "wait", self._round_trip(statement, values))

    def _execute_as_usual(self, statement: str, values: Any) -> None:
        """A listener or a default has begun the transaction, and the statement joins it."""
        cursor = self._dbapi.cursor()
        cursor.execute(statement, values)
        self.description, self.rowcount = cursor.description, cursor.rowcount
        self._rows = iter(cursor.fetchall() if self.description is not None else ())
        cursor.close()

    def _round_trip(self, statement: str, values: Mapping[str, Any]) -> Operation[None]:
        connection, adapter = self.connection, self.connection.transformer()
        number = _remembered if len(statement) < LONGEST_REMEMBERED else _numbered
        query, names, formats = number(statement, adapter.encoding)
        dumped = adapter.dump_sequence([values[name] for name in names], formats)
        bound = query, dumped, adapter.types, adapter.formats
        result = yield from connection.begin_with(bound, self.commits)
        connection.follow_formats()
        if result.status == TUPLES_OK:
            (adapter := connection.transformer()).set_pgresult(result)
            self.description, self.rowcount = Columns(result, adapter.encoding), result.ntuples
            self._rows = iter(adapter.load_rows(0, self.rowcount, tuple))
            adapter.set_pgresult(None)
        elif result.command_tuples is not None:
            self.rowcount = result.command_tuples

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self._rows, size or self.arraysize))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())


def _numbered(statement: str, encoding: str) -> tuple[bytes, list[str], list[PyFormat]]:
    """Turns each `%(name)s` into the server's `$1`."""
    names: dict[str, str] = defaultdict(lambda: f"${len(names) + 1}")
    return (statement % names).encode(encoding), list(names), [PyFormat.AUTO] * len(names)


_remembered = lru_cache(500)(_numbered)
