"""Run one statement as its own transaction, in one round trip wherever nobody could tell."""

from typing import Any

from sqlalchemy import Connection, Engine, Enum, Executable, Result, TypeDecorator, event
from sqlalchemy.orm import ORMExecuteState, Session

from headroom_runtime.postgres.driver.cursor import ALONE
from headroom_runtime.postgres.driver.transactions import Transacting
from headroom_runtime.postgres.pool import Rows, Values

_SESSION_EVENTS = (
    "after_transaction_create",
    "do_orm_execute",
    "after_begin",
    "before_commit",
    "after_commit",
    "after_rollback",
)


@event.listens_for(Session, "after_begin")
def _note_last_transaction(session: Session, _transaction: object, connection: Connection) -> None:
    """Such a session gives its connection back at its commit, which can so clean it too."""
    if isinstance(session.bind, Engine):
        driver = connection.connection.driver_connection
        if isinstance(driver, Transacting):
            driver.is_leaving = True


# These lists follow what is added to the class later.
_session_listeners = [
    getattr(Session().dispatch, name).parent_listeners for name in _SESSION_EVENTS
]
_OUR_LISTENERS = 1


def run_alone(engine: Engine, statement: Executable, values: Values) -> Rows:
    if isinstance(values, list | tuple):
        raise TypeError("one statement takes one dict of values; for many, use a transaction")
    if sum(map(len, _session_listeners)) > _OUR_LISTENERS:
        return _run_in_session(engine, statement, values)
    # A listener may add to the transaction or call it off, and so may a type that cannot be read.
    is_watched = engine._has_events or engine.dialect.dispatch.do_execute
    commits = not (is_watched or _may_fail_to_read_a_write(statement))
    with engine.connect() as connection:
        driver: Any = connection.connection.driver_connection
        driver.is_leaving = True
        rows = _rows(connection.execute(statement, values, execution_options={ALONE: commits}))
        connection.commit()  # sends nothing if the statement has committed
    return rows


def _may_fail_to_read_a_write(statement: Any) -> bool:
    return getattr(statement, "is_dml", False) and any(
        isinstance(column.type, (TypeDecorator, Enum)) for column in statement.exported_columns
    )


def _run_in_session(engine: Engine, statement: Executable, values: Values) -> Rows:
    """For listeners, such as one that names the tenant or adds a filter to every query."""
    with Session(engine) as session, session.begin():
        event.listen(session, "do_orm_execute", _execute_for_columns)  # it runs after the others
        return _rows(session.execute(statement, values))


def _execute_for_columns(state: ORMExecuteState) -> Result[Any]:
    options = {**state.local_execution_options, ALONE: False}
    connection = state.session.connection()
    return connection.execute(state.statement, state.parameters, execution_options=options)


def _rows(result: Any) -> Rows:
    return result.all() if getattr(result, "returns_rows", True) else []
