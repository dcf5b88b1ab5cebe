"""What our connections add to psycopg's: neither a statement nor a silent server can hang one."""

import sys
from collections.abc import Mapping
from concurrent.futures import Future
from functools import cache
from math import inf
from typing import Any, TypeVar

from psycopg import BaseConnection, OperationalError, errors, generators
from psycopg.abc import PQGen
from psycopg.pq import ExecStatus, TransactionStatus

from headroom_runtime.postgres.abandoned import end_in_background
from headroom_runtime.postgres.settings import CONNECT_TIMEOUT

T = TypeVar("T")

WAKE_EVERY = 0.1
IDLE = TransactionStatus.IDLE
SECONDS = {b"": 0.001, b"ms": 0.001, b"s": 1, b"min": 60, b"h": 3600, b"d": 86400}


class ServerSilent(OperationalError):
    """The connection's state is unknown, so whoever catches this must close it."""


class PoolerBusy(ServerSilent):
    """PgBouncer, or its like, has held a statement back for as long as it might have run."""


@cache
def _limits(statement_timeout: float, checks_client: bool) -> tuple[list[bytes], list[bytes]]:
    """What sets them for one transaction: after a BEGIN, and with none.

    PgBouncer refuses them as start-up options, and would pass a plain SET on to other clients.
    """
    limits = {b"statement_timeout": statement_timeout * 1000}
    if checks_client:  # so that the queries of a killed worker end too
        limits[b"client_connection_check_interval"] = 250
    calls = b", ".join(b"set_config('%s', '%d', true)" % limit for limit in limits.items())
    return [b"SET LOCAL %s = %d" % limit for limit in limits.items()], [b"SELECT " + calls]


class Guarded(BaseConnection[Any]):
    statement_timeout = 0.0
    own_timeout = 0.0  # what the app has set in its place
    expects_quick_answer = False  # as the server has nothing to work out
    ending: Future[None] | None = None  # once its caller has gone
    _is_pooled: bool | None = None
    _notices_hang_ups = False
    _sets_timeout = False
    _is_unbounded = False  # it may set a timeout, and go on to a statement that needs it

    @property
    def closed(self) -> bool:
        return self.ending is not None or super().closed

    def opening(self) -> list[bytes]:
        """The commands that begin a transaction."""
        self.own_timeout, begin = 0, "BEGIN"
        if self.isolation_level is not None:
            begin += f" ISOLATION LEVEL {self.isolation_level.name.replace('_', ' ')}"
        if self.read_only is not None:
            begin += " READ ONLY" if self.read_only else " READ WRITE"
        if self.deferrable is not None:
            begin += " DEFERRABLE" if self.deferrable else " NOT DEFERRABLE"
        return [begin.encode(), *_limits(self.statement_timeout, self._notices_hang_ups)[0]]

    def lone_opening(self) -> list[bytes]:
        """For a statement that is its own transaction."""
        return _limits(self.statement_timeout, self._notices_hang_ups)[1]

    def is_idle(self) -> bool:
        return self.pgconn.transaction_status == IDLE and not self.pgconn.pipeline_status

    def needs_begin(self) -> bool:
        return self.is_idle() and not self.autocommit

    def _start_query(self) -> PQGen[None]:
        if self.needs_begin():
            self.expects_quick_answer = True
            yield from self._ask(b"; ".join(self.opening()))
            self.expects_quick_answer = False
        else:
            yield from super()._start_query()

    def look_for_timeout(self, statement: object, values: object) -> None:
        """The server does not announce a new timeout, so it is asked after what may set one."""
        text = (statement if isinstance(statement, str) else repr(statement)).lower()
        if "set_config" in text:
            text += repr(values.values() if isinstance(values, Mapping) else values).lower()
        if "statement_timeout" in text and not self.pgconn.pipeline_status:
            self._sets_timeout, self._is_unbounded = True, ";" in text.rstrip("; \n")

    def watched(self, operation: PQGen[T]) -> PQGen[T]:
        """Give up on a server that is frozen or cut off, and so cannot enforce its timeout."""
        if self.ending:
            if (cause := sys.exception()) and not isinstance(cause, Exception):
                raise cause  # psycopg is rolling back after a cancellation, which must stay one
            raise OperationalError("the connection is closed, as its last query was given up")
        if self._is_pooled is None or self._sets_timeout:
            operation = self._with_questions(operation)
        silence = 0.0  # counted in wake-ups, so that a blocked event loop does not add to it
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                silence = 0 if ready else silence + WAKE_EVERY
                if silence > CONNECT_TIMEOUT:
                    self._bear(silence)
                wanted = operation.send(ready)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _bear(self, silence: float) -> None:
        if not self.expects_quick_answer:
            allowed = inf if self._is_unbounded else self.own_timeout or self.statement_timeout
        elif self._is_pooled is False:
            allowed = 0
        else:
            allowed = self.statement_timeout
        if silence <= allowed + CONNECT_TIMEOUT:
            return
        if self._is_pooled and self.expects_quick_answer:
            raise PoolerBusy(
                f"the pooler has found no server connection for {silence:.0f} s; "
                "it is full or paused, or its server is down"
            )
        raise ServerSilent(f"the server has not answered for {silence:.0f} s")

    def _with_questions(self, operation: PQGen[T]) -> PQGen[T]:
        if self._is_pooled is None:
            pid, version = yield from self._ask(b"SELECT pg_backend_pid(), version()")
            self._is_pooled = int(pid) != self.pgconn.backend_pid  # a pooler makes that one up
            self._notices_hang_ups = self.info.server_version >= 14_00_00 and b"linux" in version
        if not self._sets_timeout:
            return (yield from operation)
        try:
            result = yield from operation
        finally:
            self._sets_timeout = self._is_unbounded = False
        (shown,) = yield from self._ask(b"SHOW statement_timeout")  # a SELECT would take a snapshot
        unit = shown.lstrip(b"0123456789")
        self.own_timeout = int(shown.removesuffix(unit)) * SECONDS[unit] or inf
        return result

    def _ask(self, commands: bytes) -> PQGen[list[bytes]]:
        """Gives the first row of the last command."""
        self.pgconn.send_query(commands)
        *_, result = yield from generators.execute(self.pgconn)
        if result.status == ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result, self.info.encoding)
        return [result.get_value(0, column) or b"" for column in range(result.nfields)]

    def interrupted(self) -> None:
        """Call when a wait ends in an exception. A query that still runs is then cancelled."""
        if not self.ending and self.pgconn.transaction_status == TransactionStatus.ACTIVE:
            self.ending = Future()
            end_in_background(self.pgconn, self.statement_timeout, self.ending)

    def is_hung_up(self) -> bool:
        """Whether the server has closed its end. It needs no round trip."""
        try:
            self.pgconn.consume_input()  # its last words
            self.pgconn.consume_input()  # the end of the stream
        except OperationalError:
            return True
        return self.ending is not None


class Observant:
    """A cursor that shows its connection each statement."""

    connection: Any

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        self.connection.look_for_timeout(query, params)
        return super().execute(query, params, **options)  # type: ignore[misc]
