"""What our connections add to psycopg's: neither a statement nor a silent server can hang one."""

from typing import Any, TypeVar

from psycopg import BaseConnection, OperationalError, errors, generators
from psycopg.abc import PQGen
from psycopg.pq import ExecStatus, TransactionStatus

from headroom_runtime.postgres.settings import CONNECT_TIMEOUT

T = TypeVar("T")

WAKE_EVERY = 0.1


class ServerSilent(OperationalError):
    """The connection's state is unknown, so whoever catches this must close it."""


class Guarded(BaseConnection[Any]):
    statement_timeout = 0.0
    expects_quick_answer = False

    def _start_query(self) -> PQGen[None]:
        """Set the timeout along with BEGIN, which costs no round trip.

        PgBouncer refuses it as a start-up option, and would pass a plain SET on to other clients.
        """
        idle = self.pgconn.transaction_status == TransactionStatus.IDLE
        if not idle or self.autocommit or self._pipeline:
            yield from super()._start_query()
            return
        timeout = b"; SET LOCAL statement_timeout = %d" % (self.statement_timeout * 1000)
        self.pgconn.send_query(self._get_tx_start_command() + timeout)
        self.expects_quick_answer = True
        results = yield from generators.execute(self.pgconn)
        self.expects_quick_answer = False
        for result in results:
            if result.status != ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result, self.info.encoding)

    def watched(self, operation: PQGen[T]) -> PQGen[T]:
        """Give up on a server that is frozen or cut off, and so cannot enforce its timeout."""
        silence = 0.0  # counted in wake-ups, so that a blocked event loop does not add to it
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                silence = 0 if ready else silence + WAKE_EVERY
                allowed = 0 if self.expects_quick_answer else self.statement_timeout
                if silence > allowed + CONNECT_TIMEOUT:
                    raise ServerSilent(f"the server has not answered for {silence:.0f} s")
                wanted = operation.send(ready)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def is_hung_up(self) -> bool:
        """Whether the server has closed its end. It needs no round trip."""
        try:
            self.pgconn.consume_input()  # its last words
            self.pgconn.consume_input()  # the end of the stream
        except OperationalError:
            return True
        return False
