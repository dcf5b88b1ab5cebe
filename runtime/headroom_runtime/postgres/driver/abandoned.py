"""End a query whose caller has gone. Closing its connection would leave it running."""

import os
import socket
from concurrent.futures import Future
from contextlib import suppress
from selectors import EVENT_READ, DefaultSelector
from time import monotonic

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus

from headroom_runtime.postgres.settings import CONNECT_TIMEOUT

# A cancellation is lost if it comes before the query starts, or while a pooler holds that back.
CANCEL_EVERY = 0.5
COPYING = (ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH)


def end_query(connection: psycopg.Connection[object], timeout: float, ended: Future[None]) -> None:
    """Closes the connection too. `timeout` is how long the query may ignore its cancellation."""
    pgconn = connection.pgconn
    try:
        with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(pgconn.socket)) as link:
            _cancel(connection, monotonic() + timeout + CONNECT_TIMEOUT)
            connection.close()
            link.shutdown(socket.SHUT_WR)
            link.settimeout(CONNECT_TIMEOUT)
            while link.recv(2**16):  # the server hangs up once its slot is free
                pass
    finally:
        connection.close()
        ended.set_result(None)


def _cancel(connection: psycopg.Connection[object], deadline: float) -> None:
    """Raises if the server cannot be reached: a failover must not have to wait for the old one."""
    pgconn = connection.pgconn
    if pgconn.flush():  # it is still being sent
        return connection.cancel_safe(timeout=CONNECT_TIMEOUT)
    if pgconn.pipeline_status:
        pgconn.send_flush_request()
        pgconn.flush()
    with DefaultSelector() as answers:
        answers.register(pgconn.socket, EVENT_READ)
        again = monotonic()
        while _is_running(connection) and monotonic() < deadline:
            if monotonic() >= again:
                connection.cancel_safe(timeout=CONNECT_TIMEOUT)
                again = monotonic() + CANCEL_EVERY
            answers.select(again - monotonic())


def _is_running(connection: psycopg.Connection[object]) -> bool:
    pgconn = connection.pgconn
    pgconn.consume_input()
    while pgconn.transaction_status == TransactionStatus.ACTIVE:
        if pgconn.is_busy():
            return True
        if (result := pgconn.get_result()) and result.status in COPYING:
            break  # which ends with its connection
    return False
