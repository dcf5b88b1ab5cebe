"""Begin and end a connection's transactions, and know how each one ended."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any, ClassVar

from psycopg import ClientCursor, IsolationLevel, OperationalError, errors, sql
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult

from headroom_runtime.admission import pools
from headroom_runtime.postgres.driver.connection import Operation, TimeoutConnection
from headroom_runtime.postgres.driver.pipeline import exchange
from headroom_runtime.postgres.text import session_state, statements
from headroom_runtime.redaction.messages import scrub

log = logging.getLogger("database")

IDLE, INERROR = TransactionStatus.IDLE, TransactionStatus.INERROR
OPTIONS = ("autocommit", "isolation_level", "read_only", "deferrable")
ACCESS_MODES = {None: "", True: " READ ONLY", False: " READ WRITE"}
DEFERRAL_MODES = {None: "", True: " DEFERRABLE", False: " NOT DEFERRABLE"}
CONNECTION_EXCEPTION = "08"  # a class of SQLSTATE
_options_of = attrgetter(*OPTIONS)


class InDoubt(OperationalError):
    """The commit of a write was sent, and its answer did not come."""


class TurnedReadOnly(errors.ReadOnlySqlTransaction):
    """The server refuses writes, though the app has not asked it to."""


@cache
def _begin_command(
    level: IsolationLevel | None, read_only: bool | None, deferrable: bool | None
) -> bytes:
    isolation = f" ISOLATION LEVEL {level.name.replace('_', ' ')}" if level else ""
    return f"BEGIN{isolation}{ACCESS_MODES[read_only]}{DEFERRAL_MODES[deferrable]}".encode()


@cache
def _limits(timeout: float, client_check: str | None, as_select: bool) -> list[bytes]:
    """For one transaction, as PgBouncer refuses them as start-up options. One SELECT is cheaper."""
    limits = list(filter(None, [f"statement_timeout = {round(timeout * 1000)}", client_check]))
    if as_select:
        calls = ("set_config('{}', '{}', true)".format(*each.split(" = ")) for each in limits)
        return [f"SELECT {', '.join(calls)}".encode()]
    return [f"SET LOCAL {each}".encode() for each in limits]


class TransactionConnection(TimeoutConnection):
    is_clean = False  # its session is as the `connect` listeners left it
    is_last_transaction = False  # it goes back to the pool once this transaction has ended
    _harmless_calls: ClassVar[frozenset[str]] = frozenset()
    _may_have_written = _is_committing = _asked_for_read_only = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._process = os.getpid()
        self._listeners: list[str] | None = []  # their statements, until `record_baseline`
        self._opening: list[bytes] = []
        self._cleaning: list[bytes] = []

    def is_idle(self) -> bool:
        return self.pgconn.transaction_status == IDLE and not self.pgconn.pipeline_status

    def needs_begin(self) -> bool:
        return self.is_idle() and not self.autocommit

    def has_baseline(self) -> bool:
        return self._listeners is None

    def record_baseline(self) -> Operation[None]:
        """Take what the `connect` listeners have done as the state to go back to."""
        listeners, self._listeners = self._listeners or [], None
        self._may_have_written = False  # whatever they wrote is no part of the request
        yield from self._commit_gen()
        self.expects_quick_answer = True
        if not self._harmless_calls:
            (names,) = yield from self._query(statements.HARMLESS_CALLS)
            type(self)._harmless_calls = frozenset(names.decode(self.info.encoding).split())
        if self._is_pooled:
            self._opening = session_state.opening_behind_pooler(listeners)
            self._cleaning = session_state.cleaning_behind_pooler(self.info)
        else:
            query = session_state.baseline_query(listeners, self.info.user)
            answer = yield from self._query(query.encode(self.info.encoding))
            self._cleaning = session_state.cleaning(*answer)
        self.expects_quick_answer = False
        self._options = _options_of(self)
        self._is_always_read_only = self._asked_for_read_only
        self.is_clean = True

    def reset(self, dbapi: Any) -> None:
        """Forget what its last user has set on the client's side."""
        if _options_of(self) != self._options:
            for name, value in zip(OPTIONS, self._options, strict=True):
                call(dbapi, f"set_{name}", value)
        self.own_timeout, self.is_last_transaction = 0, False
        self._asked_for_read_only, self._may_have_written = self._is_always_read_only, False

    def track(self, statement: str, values: Any) -> None:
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
        elif self.autocommit:
            self._note_stored()

    def _begin(self, is_alone: bool = False) -> list[bytes]:
        self.own_timeout, self.is_clean, deferrable = 0, False, self.deferrable
        # A SELECT takes the snapshot, which a first statement must not, and DEFERRABLE waits for.
        as_select = is_alone and not deferrable
        limits = _limits(self.statement_timeout, self._client_check, as_select)
        begin = _begin_command(self.isolation_level, self.read_only, deferrable)
        return [begin, *self._opening, *limits]

    def _start_query(self) -> Operation[None]:
        self.is_clean = False
        if self.needs_begin():
            self.expects_quick_answer = True
            yield from self._query(b"\n;".join(self._begin()))
            self.expects_quick_answer = False
        elif not self.autocommit and self.pgconn.transaction_status == IDLE:
            yield from super()._start_query()  # BEGIN, in a pipeline such as `executemany` opens
            for command in self._begin()[1:]:
                yield from self._exec_command(command)

    def begin_with(self, statement: Sequence[Any], commits: bool) -> Operation[PGresult]:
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

    def _commit_gen(self) -> Operation[None]:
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

    def _rollback_gen(self) -> Operation[None]:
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
        needs_cleaning = self.is_last_transaction and not self.is_clean
        return self.is_inherited or (self.is_idle() and not needs_cleaning)

    def _ends_with_cleaning(self) -> bool:
        """A pooler gives the session to another client after any transaction."""
        if self._num_transactions or self._tpc or self.pgconn.pipeline_status:
            return False  # inside a block of psycopg's own
        return bool(self._cleaning and (self.is_last_transaction or self._is_pooled))

    def _committed(self, is_clean: bool) -> None:
        self._is_committing, self.is_clean = False, is_clean
        self._note_stored()

    def _note_stored(self) -> None:
        if self._may_have_written and (handler := pools.running_handler()):
            handler.has_stored = True

    def interrupted(self, error: BaseException) -> None:
        """Call when a wait ends in an exception. It raises one that says more, if it has one."""
        self.abandon()
        was_committing, self._is_committing = self._is_committing or self.autocommit, False
        if isinstance(error, errors.Error):
            scrub(error)
        if was_committing and self._may_have_written and self.closed:
            self._note_stored()
            if isinstance(error, OperationalError):
                raise InDoubt(f"a commit got no answer: {error}") from error
            log.warning("a write was given up with its commit sent, so its outcome is unknown")
        is_wanted = self._asked_for_read_only or self.read_only
        if isinstance(error, errors.ReadOnlySqlTransaction) and not is_wanted:
            raise TurnedReadOnly(*error.args, info=error.pgresult) from None


def _is_from_server(error: errors.Error) -> bool:
    """A pooler reports a server that it has lost as a connection exception."""
    state = error.diag.sqlstate
    return bool(state and not state.startswith(CONNECTION_EXCEPTION))


def call(dbapi: Any, method: str, argument: object) -> None:
    """Call a method of psycopg's connection, through SQLAlchemy's connection of either kind."""
    if isinstance(dbapi, TransactionConnection):
        getattr(dbapi, method)(argument)
    else:
        dbapi.run_async(methodcaller(method, argument))


class TrackingCursor:
    """A cursor that shows its connection each statement."""

    connection: Any

    def _track(self, query: Any, values: Any) -> None:
        if isinstance(query, bytes):
            query = query.decode(self.connection.info.encoding)
        text = query if isinstance(query, str) else sql.as_string(query, self.connection)
        self.connection.track(text, values)

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        self._track(query, params)
        return super().execute(query, params, **options)  # type: ignore[misc]

    def executemany(self, query: Any, params_seq: Any, **options: Any) -> Any:
        self._track(query, None)
        return super().executemany(query, params_seq, **options)  # type: ignore[misc]

    def copy(self, statement: Any, params: Any = None, **options: Any) -> Any:
        self._track(statement, params)
        return super().copy(statement, params, **options)  # type: ignore[misc]
