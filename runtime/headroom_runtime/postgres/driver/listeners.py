"""SQLAlchemy's events: check a connection before each use, and clean or close it afterwards."""

from math import inf
from time import monotonic
from typing import Any

import psycopg
from sqlalchemy import Engine, ExceptionContext, PoolResetState, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

from headroom_runtime.postgres.driver.connection import PoolerBusy
from headroom_runtime.postgres.driver.transactions import TurnedReadOnly, call
from headroom_runtime.redaction.messages import scrub

# A connection used this recently is not worth a round trip to check.
PING_AFTER = 1.0
# While no server takes writes, each refusal would otherwise replace every connection.
RECONNECT_AFTER = 1.0


def listen_to(engine: Engine) -> None:
    # On our own class, so that it runs before the app's listeners on any class of pool.
    # `asyncio` only chooses a lock, which a class does not have.
    @event.listens_for(type(engine.pool), "checkout", insert=True, asyncio=False)
    def check(connection: Any, entry: ConnectionPoolEntry, _proxy: object) -> None:
        driver: Any = entry.driver_connection
        if not driver.has_baseline():
            call(connection, "wait", driver.record_baseline())
            entry.info["made"] = monotonic()
        if not driver.is_clean or driver.is_hung_up():
            raise exc.DisconnectionError  # the pool then opens another
        driver.reset(connection)
        if monotonic() - entry.info.get("returned", inf) > PING_AFTER:
            driver.expects_quick_answer = True
            try:
                engine.dialect.do_ping(connection)
            except PoolerBusy:
                raise  # which says nothing about the other connections
            except psycopg.Error as error:
                raise exc.InvalidatePoolError from error
            driver.expects_quick_answer = False

    @event.listens_for(engine, "reset")
    def clean(connection: Any, entry: ConnectionPoolEntry | None, state: PoolResetState) -> None:
        """For a user whose last commit or rollback could not be known to be the last."""
        driver = engine.dialect.get_driver_connection(connection)
        if state.asyncio_safe and not (driver.is_clean and driver.is_idle()):
            driver.is_last_transaction = True
            connection.rollback()
            if entry and not driver.is_clean:  # it may still hold a lock
                entry.invalidate()

    @event.listens_for(engine, "invalidate")
    def remember_abandoned_query(_connection: object, entry: Any, _error: object) -> None:
        if ending := getattr(entry.driver_connection, "ending", None):
            entry.record_info["ending"] = ending

    @event.listens_for(engine, "handle_error")
    def choose_what_to_close(context: ExceptionContext) -> None:
        if context.sqlalchemy_exception:
            scrub(context.sqlalchemy_exception)
        if isinstance(context.original_exception, PoolerBusy):
            context.invalidate_pool_on_disconnect = False
        elif isinstance(context.original_exception, TurnedReadOnly) and context.connection:
            made = context.connection.info["made"]
            context.is_disconnect = monotonic() - made > RECONNECT_AFTER
