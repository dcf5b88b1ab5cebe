"""Begin and end a connection's transactions, and know how each one ended."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, TypeVar

from psycopg import ClientCursor, OperationalError, errors, sql
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from headroom_runtime.admission import pools
from headroom_runtime.postgres.driver.connection import CHECK_CLIENT, CHECK_CLIENT_EVERY_MS, Guarded
from headroom_runtime.postgres.driver.pipeline import exchange
from headroom_runtime.postgres.text import session_state, statements
from headroom_runtime.redaction.messages import scrub

log = logging.getLogger("database")
T = TypeVar("T")

IDLE, INERROR = TransactionStatus.IDLE, TransactionStatus.INERROR


class InDoubt(OperationalError):
    """The commit of a write was sent, and its answer did not come."""


class TurnedReadOnly(errors.ReadOnlySqlTransaction):
    """The server refuses writes, though the app has not asked it to."""


@cache
def _limits(statement_timeout: float, checks_client: bool, as_select: bool) -> list[bytes]:
    """For one transaction, as PgBouncer refuses them as start-up options. One SELECT is cheaper."""
    limits = {"statement_timeout": round(statement_timeout * 1000)}
    if checks_client:  # so that the queries of a killed worker end too
        limits[CHECK_CLIENT] = CHECK_CLIENT_EVERY_MS
    if as_select:
        calls = (f"set_config('{name}', '{value}', true)" for name, value in limits.items())
        return [f"SELECT {', '.join(calls)}".encode()]
    return [f"SET LOCAL {name} = {value}".encode() for name, value in limits.items()]


class Transacting(Guarded):
    is_clean = False  # its session is as the `connect` listeners left it
    is_leaving = False  # it goes back to the pool once this transaction has ended
    _harmless_calls: ClassVar[frozenset[str]] = frozenset()
    _may_have_written = _is_committing = _asked_for_read_only = False

    def __init__(self, pgconn: PGconn) -> None:
        super().__init__(pgconn)
        self._process = os.getpid()
        self._listeners: list[str] | None = []  # their statements, until `settle`
        self._opening: list[bytes] = []
        self._cleaning: list[bytes] = []

    def is_idle(self) -> bool:
        return self.pgconn.transaction_status == IDLE and not self.pgconn.pipeline_status

    def needs_begin(self) -> bool:
        return self.is_idle() and not self._autocommit

    def is_settled(self) -> bool:
        return self._listeners is None

    def settle(self) -> PQGen[None]:
        """Take what the `connect` listeners have done as the state to go back to."""
        listeners, self._listeners = self._listeners or [], None
        self._may_have_written = False  # whatever they wrote is no part of the request
        yield from self._commit_gen()
        self.expects_quick_answer = True
        if not self._harmless_calls:
            (names,) = yield from self._ask(statements.HARMLESS_CALLS)
            Transacting._harmless_calls = frozenset(names.decode(self.info.encoding).split())
        if self._is_pooled:
            self._opening = session_state.opening_behind_pooler(listeners)
            self._cleaning = session_state.cleaning_behind_pooler(self.pgconn)
        else:
            question = session_state.question(listeners, self.info.user)
            answer = yield from self._ask(question.encode(self.info.encoding))
            self._cleaning = session_state.cleaning(*answer)
        self.expects_quick_answer = False
        self._options = self._autocommit, self._isolation_level, self._read_only, self._deferrable
        self._usual_begin = self._get_tx_start_command()
        self._is_always_read_only = self._asked_for_read_only
        self.is_clean = True

    def start_afresh(self) -> None:
        """Forget what its last user has set on the client's side."""
        self._autocommit, self._isolation_level, self._read_only, self._deferrable = self._options
        self._begin_statement, self.own_timeout, self.is_leaving = self._usual_begin, 0, False
        self._asked_for_read_only, self._may_have_written = self._is_always_read_only, False

    def note(self, statement: str, values: Any) -> None:
        """Call before each statement."""
        traits = statements.traits(statement)
        may_write = traits.writes or not traits.calls <= self._harmless_calls
        if may_write or self.pgconn.transaction_status == IDLE:
            self._may_have_written = may_write
        if traits.may_set_timeout:
            self.look_for_timeout(statement, values)
        if traits.sets_read_only:
            self._asked_for_read_only = True
        if self._listeners is not None:
            self._listeners.append(ClientCursor(self).mogrify(statement, values))  # type: ignore[call-overload]
        elif self._autocommit:
            self._note_stored()

    def _begin(self, is_alone: bool = False) -> list[bytes]:
        self.own_timeout, self.is_clean = 0, False
        # A SELECT takes the snapshot, which a first statement must not, and DEFERRABLE waits for.
        as_select = is_alone and not self._deferrable
        limits = _limits(self.statement_timeout, self._notices_hang_ups, as_select)
        return [self._begin_statement or self._get_tx_start_command(), *self._opening, *limits]

    def _start_query(self) -> PQGen[None]:
        self.is_clean = False
        if self.needs_begin():
            self.expects_quick_answer = True
            yield from self._ask(b"\n;".join(self._begin()))
            self.expects_quick_answer = False
        elif self._pipeline and not self._autocommit and self.pgconn.transaction_status == IDLE:
            for command in self._begin():  # as for `executemany`
                yield from self._exec_command(command)
            yield from self._pipeline._sync_gen()

    def begin_with(self, statement: Sequence[Any], commits: bool) -> PQGen[PGresult]:
        """Send a transaction's first statement with its BEGIN, and perhaps with its COMMIT."""
        before, after = self._begin(commits), [b"COMMIT", *self._cleaning] if commits else []
        self._is_committing = commits
        results, failure = yield from exchange(self, before, statement, after)
        if failure and len(results) <= len(before) + commits:
            if len(results) <= len(before) and _is_from_server(failure):
                self._is_committing = False  # it never got that far
            raise failure
        if commits:
            self._committed(is_clean=not failure)
        return results[len(before)]

    def _commit_gen(self) -> PQGen[None]:
        if self.pgconn.transaction_status == INERROR:  # the server would roll back, in silence
            yield from self._rollback_gen()
            raise errors.InFailedSqlTransaction(
                "nothing was committed, as a statement of this transaction had failed; to go on "
                "after an error, run that statement inside `session.begin_nested()`"
            )
        self._is_committing = True
        if self._ends_with_cleaning():
            results, failure = yield from exchange(self, [], (b"COMMIT", None), self._cleaning)
            if failure and not results:
                raise failure
            self._committed(is_clean=not failure)
        else:
            yield from super()._commit_gen()
            self._committed(is_clean=False)

    def _rollback_gen(self) -> PQGen[None]:
        if os.getpid() != self._process:  # Python frees other threads' objects before `disown`
            return
        if not self._ends_with_cleaning():
            return (yield from super()._rollback_gen())
        first, *rest = self._cleaning if self.is_idle() else [b"ROLLBACK", *self._cleaning]
        results, failure = yield from exchange(self, [], (first, None), rest)
        if failure and not results:
            raise failure
        self.is_clean = not failure

    def has_nothing_to_roll_back(self) -> bool:
        return self.is_inherited or (self.is_idle() and (self.is_clean or not self.is_leaving))

    def _ends_with_cleaning(self) -> bool:
        """A pooler gives the session to another client after any transaction."""
        is_in_block = self._num_transactions or self._tpc or self._pipeline  # of psycopg's own
        return bool(self._cleaning and (self.is_leaving or self._is_pooled) and not is_in_block)

    def _committed(self, is_clean: bool) -> None:
        self._is_committing, self.is_clean = False, is_clean
        self._note_stored()

    def _note_stored(self) -> None:
        if self._may_have_written and (handler := pools.running_handler()):
            handler.has_stored = True

    def interrupted(self, error: BaseException) -> None:
        """Call when a wait ends in an exception. It raises one that says more, if it has one."""
        self.abandon()
        was_committing, self._is_committing = self._is_committing or self._autocommit, False
        if isinstance(error, errors.Error):
            scrub(error)
        if was_committing and self._may_have_written and self.closed:
            self._note_stored()
            if isinstance(error, OperationalError):
                raise InDoubt(f"a commit got no answer: {error}") from error
            log.warning("a write was given up with its commit sent, so its outcome is unknown")
        is_wanted = self._asked_for_read_only or self._read_only
        if isinstance(error, errors.ReadOnlySqlTransaction) and not is_wanted:
            raise TurnedReadOnly(*error.args, info=error.pgresult) from None


def _is_from_server(error: BaseException) -> bool:
    """A pooler reports a server that it has lost with a state of class 08."""
    return isinstance(error, errors.Error) and (error.diag.sqlstate or "08")[:2] != "08"


def wait(dbapi: Any, operation: PQGen[T]) -> T:
    """Run it on SQLAlchemy's connection of either kind."""
    if isinstance(dbapi, Transacting):
        return dbapi.wait(operation)  # type: ignore[attr-defined, no-any-return]
    return dbapi.run_async(lambda driver: driver.wait(operation))  # type: ignore[no-any-return]


class Observant:
    """A cursor that shows its connection each statement."""

    connection: Any

    def _note(self, query: Any, values: Any) -> None:
        if isinstance(query, bytes):
            query = query.decode(self.connection.info.encoding)
        text = query if isinstance(query, str) else sql.as_string(query, self.connection)
        self.connection.note(text, values)

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        self._note(query, params)
        return super().execute(query, params, **options)  # type: ignore[misc]

    def executemany(self, query: Any, params_seq: Any, **options: Any) -> Any:
        self._note(query, None)
        return super().executemany(query, params_seq, **options)  # type: ignore[misc]

    def copy(self, statement: Any, params: Any = None, **options: Any) -> Any:
        self._note(statement, params)
        return super().copy(statement, params, **options)  # type: ignore[misc]
