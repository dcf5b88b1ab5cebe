"""Run one statement as its own transaction, in one round trip wherever nobody could tell."""

from collections.abc import Mapping, Sequence
from typing import Any

from psycopg import errors
from sqlalchemy import Connection, Engine, Enum, Executable, Result, TypeDecorator, event, exc
from sqlalchemy.orm import ORMExecuteState, Session

from headroom_runtime.config.versions import is_known
from headroom_runtime.postgres.driver.cursor import ALONE, PipelineContext
from headroom_runtime.postgres.driver.transactions import TransactionConnection
from headroom_runtime.redaction.sql_text import split, without_literals

SHORTCUTS = "the database's fast path"
_SESSION_EVENTS = (
    "after_transaction_create",
    "do_orm_execute",
    "after_begin",
    "before_commit",
    "after_commit",
    "after_rollback",
)
_OUR_LISTENERS = 1  # mark_last_transaction


class Fetcher:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_pipelined = is_known("sqlalchemy", SHORTCUTS) and is_known("psycopg", SHORTCUTS)
        if self.is_pipelined:
            bases = PipelineContext, engine.dialect.execution_ctx_cls
            engine.dialect.execution_ctx_cls = type("Context", bases, {})
            # These follow what is added to the class later.
            self.session_listeners = [getattr(Session().dispatch, name) for name in _SESSION_EVENTS]

    def fetch(self, statement: Executable, values: Mapping[str, Any] | None) -> Sequence[Any]:
        if isinstance(values, list | tuple):
            raise TypeError("one statement takes one dict of values; for many, use a transaction")
        engine = self.engine
        if not self.is_pipelined or sum(map(len, self.session_listeners)) > _OUR_LISTENERS:
            # Its listeners may name the tenant, or add a filter to every query.
            with Session(engine) as session, session.begin():
                event.listen(session, "do_orm_execute", self._execute_for_columns)  # it runs last
                # SQLAlchemy 2.0 would otherwise make an insert one that only a session can run.
                raw = {"dml_strategy": "raw"} if getattr(statement, "is_insert", False) else {}
                return _rows(session.execute(statement, values, execution_options=raw))
        # A listener may add to the transaction or call it off, and so may an unreadable type.
        has_listeners = engine._has_events or engine.dialect.dispatch.do_execute
        options = {ALONE: not (has_listeners or _may_fail_to_read_a_write(statement))}
        with engine.connect() as connection:
            driver: Any = connection.connection.driver_connection
            driver.is_last_transaction = True
            rows = _rows(connection.execute(statement, values, execution_options=options))
            connection.commit()  # sends nothing if the statement has committed
        return rows

    def _execute_for_columns(self, state: ORMExecuteState) -> Result[Any]:
        options = {**state.local_execution_options, ALONE: False}
        connection = state.session.connection()
        if not self.is_pipelined:
            event.listen(connection, "before_cursor_execute", _refuse_several, named=True)
        return connection.execute(state.statement, state.parameters, execution_options=options)


def mark_last_transaction(session: Session, _transaction: object, connection: Connection) -> None:
    """Such a session gives its connection back at its commit, which can so clean it too."""
    if isinstance(session.bind, Engine):
        driver = connection.connection.driver_connection
        if isinstance(driver, TransactionConnection):
            driver.is_last_transaction = True


def _refuse_several(statement: str, context: Any, **_others: object) -> None:
    """In a pipeline, the server does this."""
    statements = [each for each in split(without_literals(statement)) if each.strip()]
    if ALONE in context.execution_options and len(statements) > 1:
        raise exc.ProgrammingError(None, None, errors.SyntaxError("fetch got multiple commands"))


def _may_fail_to_read_a_write(statement: Any) -> bool:
    if not getattr(statement, "is_dml", False):
        return False
    try:
        columns = statement.exported_columns
    except NotImplementedError:  # `from_statement` does not list them
        return True
    return any(isinstance(column.type, (TypeDecorator, Enum)) for column in columns)


def _rows(result: Any) -> Sequence[Any]:
    return result.all() if getattr(result, "returns_rows", True) else []
