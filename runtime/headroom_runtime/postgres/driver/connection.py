"""What our connections add to psycopg's: neither a statement nor a silent server can hang one."""

import os
import sys
from collections.abc import Generator, Mapping
from concurrent.futures import Future
from math import inf
from threading import Thread
from typing import Any, TypeAlias, TypeVar

from psycopg import BaseConnection, Connection, OperationalError, errors, generators
from psycopg.pq import ExecStatus, TransactionStatus

from headroom_runtime.postgres.driver.abandoned import end_query
from headroom_runtime.postgres.settings import CONNECT_TIMEOUT

T = TypeVar("T")
# It yields what it needs of the socket, and is sent what is ready. `wait` runs one.
Operation: TypeAlias = Generator[Any, Any, T]

WAKE_EVERY = 0.1
POSTGRESQL_14 = 14_00_00
SECONDS = {b"": 0.001, b"ms": 0.001, b"s": 1, b"min": 60, b"h": 3600, b"d": 86400}


class ServerSilent(OperationalError):
    """The connection's state is unknown, so whoever catches this must close it."""


class PoolerBusy(ServerSilent):
    """PgBouncer, or its like, has held a statement back for as long as it might have run."""


def client_check(server_version: int, build: str) -> str | None:
    """The setting with which this server ends a statement whose client has died, if it can."""
    can_check = server_version >= POSTGRESQL_14 and "linux" in build
    return "client_connection_check_interval = 250" if can_check else None


class TimeoutConnection(BaseConnection[Any]):
    statement_timeout = 0.0
    own_timeout = 0.0  # what the app has set in its place
    expects_quick_answer = False  # as the server has nothing to work out
    ending: Future[None] | None = None  # once its caller has gone
    is_inherited = False  # from the process that forked this one
    _is_pooled: bool | None = None
    _client_check: str | None = None
    _sets_timeout = False
    _is_unbounded = False  # it may set a timeout, and go on to a statement that needs it

    @property
    def closed(self) -> bool:
        return self.ending is not None or self.is_inherited or super().closed

    def look_for_timeout(self, statement: str, values: object) -> None:
        """The server does not announce a new timeout, so it is asked after what may set one."""
        text = statement.lower()
        if "set_config" in text:
            text += repr(values.values() if isinstance(values, Mapping) else values).lower()
        if "statement_timeout" in text and not self.pgconn.pipeline_status:
            self._sets_timeout, self._is_unbounded = True, ";" in text.rstrip("; \n")

    def with_timeout(self, operation: Operation[T]) -> Operation[T]:
        """Give up on a server that is frozen or cut off, and so cannot enforce its timeout."""
        if self.ending:
            if (cause := sys.exception()) and not isinstance(cause, Exception):
                raise cause  # psycopg is rolling back after a cancellation, which must stay one
            raise OperationalError("the connection is closed, as its last query was given up")
        if self.is_inherited:
            raise OperationalError("the connection belongs to the process that forked this one")
        if self._is_pooled is None or self._sets_timeout:
            operation = self._with_lookups(operation)
        silence = 0.0  # counted in wake-ups, so that a blocked event loop does not add to it
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                silence = 0 if ready else silence + WAKE_EVERY
                if silence > CONNECT_TIMEOUT:
                    self._check_silence(silence)
                wanted = operation.send(ready)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _check_silence(self, silence: float) -> None:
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

    def _with_lookups(self, operation: Operation[T]) -> Operation[T]:
        if self._is_pooled is None:
            pid, version = yield from self._query(b"SELECT pg_backend_pid(), version()")
            self._is_pooled = int(pid) != self.pgconn.backend_pid  # a pooler makes that one up
            self._client_check = client_check(self.info.server_version, version.decode())
        if not self._sets_timeout:
            return (yield from operation)
        try:
            result = yield from operation
        finally:
            self._sets_timeout = self._is_unbounded = False
        (shown,) = yield from self._query(b"SHOW statement_timeout")  # SELECT takes a snapshot
        unit = shown.lstrip(b"0123456789")
        self.own_timeout = int(shown.removesuffix(unit)) * SECONDS[unit] or inf
        return result

    def _query(self, commands: bytes) -> Operation[list[bytes]]:
        """Gives the first row of the last command."""
        self.pgconn.send_query(commands)
        *_, result = yield from generators.execute(self.pgconn)
        if result.status == ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result, self.info.encoding)
        return [result.get_value(0, column) or b"" for column in range(result.nfields)]

    def abandon(self) -> None:
        """Cancel the query, if it still runs. The caller's own timeout must not wait for that."""
        if not self.closed and self.pgconn.transaction_status == TransactionStatus.ACTIVE:
            self.ending = Future()
            arguments = Connection(self.pgconn), self.statement_timeout, self.ending
            Thread(target=end_query, args=arguments, name="cancel query", daemon=True).start()

    def disown(self) -> None:
        """Call in a forked child. Closing it would end the parent's session."""
        if not self.closed:
            # The number stays taken, as libpq may yet write to it.
            nothing = os.open(os.devnull, os.O_RDWR)
            os.dup2(nothing, self.pgconn.socket, inheritable=False)
            os.close(nothing)
        self.is_inherited = True

    def is_hung_up(self) -> bool:
        """Whether the server has closed its end. It needs no round trip."""
        try:
            self.pgconn.consume_input()  # its last words
            self.pgconn.consume_input()  # the end of the stream
        except OperationalError:
            return True
        return self.ending is not None
