"""Send several commands in one round trip."""

from collections.abc import Sequence
from typing import Any

from psycopg import Error, ProgrammingError, errors
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait

from headroom_runtime.postgres.driver.abandoned import COPYING
from headroom_runtime.postgres.driver.connection import Operation, TimeoutConnection

# Looked up once, as that is slow for an enum.
SYNC, READ = ExecStatus.PIPELINE_SYNC, Wait.R
SUCCESSES = (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK, ExecStatus.EMPTY_QUERY)


def exchange(
    connection: TimeoutConnection,
    before: Sequence[bytes],
    statement: Sequence[Any],
    after: Sequence[bytes],
) -> Operation[tuple[list[PGresult], Error | None]]:
    """The results up to the first failure, and that failure. The server skips all that follows."""
    pgconn = connection.pgconn
    results: list[PGresult] = []
    failure: Error | None = None
    pgconn.enter_pipeline_mode()
    if before:
        for command in before:
            pgconn.send_query_params(command, None)
        pgconn.send_flush_request()  # their answer shows that the server is there, and has begun
        connection.expects_quick_answer = True
    try:
        pgconn.send_query_params(*statement)
        for command in after:
            pgconn.send_query_params(command, None)
    except Error as error:  # too many values, for one
        failure = error
    pgconn.pipeline_sync()
    while pgconn.flush():
        if (yield Wait.RW):
            pgconn.consume_input()
    is_busy, get_result = pgconn.is_busy, pgconn.get_result
    try:
        while True:
            while is_busy():
                if (yield READ):
                    pgconn.consume_input()
            result, connection.expects_quick_answer = get_result(), False
            status = None if result is None else result.status
            if result is not None and status in SUCCESSES:
                results.append(result)
                get_result()  # None, which ends each command's results
            elif status == SYNC:
                pgconn.exit_pipeline_mode()
                return results, failure
            elif status in COPYING:
                raise ProgrammingError("COPY needs a cursor's copy()")
            elif result:
                failure = failure or errors.error_from_result(result, connection.info.encoding)
            elif connection.closed:
                raise errors.OperationalError("the connection is lost")
    except errors.OperationalError as error:
        return results, failure or error
