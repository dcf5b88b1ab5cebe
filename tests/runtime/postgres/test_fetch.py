"""`fetch`, and a transaction's first statement, beside SQLAlchemy with nothing of ours."""

import asyncio
import enum
import itertools
import sys
import uuid
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from psycopg.types.string import TextLoader
from sqlalchemy.dialects import postgresql as pg
from sqlalchemy.orm import Session, registry, with_loader_criteria

from headroom_runtime.postgres.driver.connection import TimeoutConnection
from headroom_runtime.postgres.pool import DatabaseUnavailable
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.postgres.sync_pool import LockFreeQueue
from tests.runtime.postgres.pools import Ours, rows_of


class Mood(enum.Enum):
    GLAD = 1
    SAD = 2


class Tags(sa.TypeDecorator):
    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value, _dialect):
        return value and ",".join(sorted(value))

    def process_result_value(self, value, _dialect):
        return value and frozenset(value.split(","))


class Shouted(sa.TypeDecorator):
    impl, cache_ok = sa.Text, True

    def bind_expression(self, value):
        return sa.func.upper(value)

    def column_expression(self, column):
        return sa.func.reverse(column)


TEXT = st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=8) | st.just("%(id)s $1 %")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
MOMENTS = st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1), timezones=st.timezones())
KINDS = {
    "json": (sa.JSON, JSON),
    "jsonb": (pg.JSONB, JSON),
    "mood": (sa.Enum(Mood), st.sampled_from(Mood)),
    "moods": (pg.ARRAY(sa.Enum(Mood)), st.lists(st.sampled_from(Mood), max_size=2)),
    "key": (sa.Uuid, st.uuids()),
    "key_text": (sa.Uuid(as_uuid=False), st.uuids().map(str)),
    "grid": (
        pg.ARRAY(sa.BigInteger, as_tuple=True),
        st.sampled_from([[], [[1, None], [2**40, 4]]]),
    ),
    "words": (sa.ARRAY(sa.Text), st.lists(TEXT, max_size=2)),
    "moment": (sa.DateTime(timezone=True), MOMENTS),
    "day": (sa.Date, st.dates()),
    "span": (sa.Interval, st.timedeltas(timedelta(-999), timedelta(999))),
    "price": (sa.Numeric(12, 2), st.decimals(-999, 999, places=3)),
    "ratio": (sa.Float(asdecimal=True), st.floats(-1e9, 1e9)),
    "blob": (sa.LargeBinary, st.binary(max_size=8)),
    "range": (pg.INT4RANGE, st.sampled_from([pg.Range(1, 5, bounds="[]"), pg.Range(empty=True)])),
    "tags": (Tags, st.frozensets(st.sampled_from("abc"), min_size=1)),
    "shouted": (Shouted, TEXT),
    "odd % (name)": (sa.Text, TEXT),
}
THINGS = sa.Table(
    "things",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("made", sa.Date, default=lambda: date(2020, 2, 29), onupdate=date(2021, 1, 1)),
    *(sa.Column(name, kind) for name, (kind, _) in KINDS.items()),
)
ROWS = st.fixed_dictionaries({name: st.none() | values for name, (_, values) in KINDS.items()})
ONE = sa.select(sa.literal(1))


@pytest.fixture
def stock(ours):
    options = DatabaseSettings.load().connect_args()
    engine = sa.create_engine("postgresql+psycopg://", connect_args=options)
    THINGS.metadata.create_all(engine)

    def run(statement, values=None):
        with engine.begin() as connection:
            return rows_of(connection.execute(statement, values))

    yield run
    engine.dispose()


def outcome(run, statement, values=None):
    try:
        return [(type(row), repr(row._asdict())) for row in run(statement, values)]
    except sa.exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", None)
        diag = getattr(cause, "diag", None)  # our errors' own text leaves values out
        details = diag and (diag.sqlstate, diag.message_primary, diag.message_detail)
        return type(error), type(cause), details


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(row=ROWS, ids=st.lists(st.integers(0, 2), max_size=3))
def test_it_gives_what_sqlalchemy_gives(ours, stock, row, ids):
    column = THINGS.c
    among = column.id.in_(sa.bindparam("ids", expanding=True))
    steps = [
        (THINGS.insert().returning(THINGS), {"id": 1, **row}),
        (THINGS.insert().values(id=2, **row), None),
        (THINGS.insert().values(id=2), None),  # a duplicate
        (sa.select(THINGS).where(among).order_by(column.id), {"ids": ids}),
        (sa.select(THINGS).order_by(column.id), None),
        (sa.select(column.id).where(column.tags.in_([row["tags"], {"z"}])).order_by("id"), None),
        (sa.select(column.id).where(sa.tuple_(column.id, column.mood).in_([(1, Mood.SAD)])), None),
        (sa.select(column.jsonb[0], column.words[1], column.id % 2).order_by(column.id), None),
        (sa.text("SELECT *, '5%' AS pct, :n AS n FROM things ORDER BY id"), {"n": ids}),
        (sa.select(column.id).where(among), None),  # a value is missing
        (THINGS.update().where(column.id == 1).values(id=3).returning(THINGS), None),
        (THINGS.delete(), None),
    ]
    expected = [outcome(stock, *step) for step in steps]
    assert len(expected[4]) == 2 and expected[2][0] is sa.exc.IntegrityError
    for run in (ours.fetch, ours.transact):
        assert [outcome(run, *step) for step in steps] == expected


def test_odd_statements_and_failures_are_alike_too(ours, stock):
    stock(sa.text("ALTER TABLE things ADD UNIQUE (day) DEFERRABLE INITIALLY DEFERRED"))
    twins = THINGS.insert().values([{"id": n, "day": date.min} for n in (1, 2)])
    steps = [
        (twins.returning(THINGS.c.id), None),  # it fails at the commit
        (sa.select(THINGS.c.id), None),
        (sa.text("SELECT :a AS a, :b AS b"), {"a": uuid.UUID(int=1), "b": Decimal("1.50")}),
        (sa.text("SELECT :a AS a"), {"a": datetime(2020, 1, 1, tzinfo=UTC)}),
        (sa.text("SELECT length(:a), :a AS a"), {"a": "é" * 3_000_000}),
        (sa.text("SELECT :a"), {"a": object}),
        (sa.text("SELECT :a"), {"a": "\0"}),
        (sa.text("SELEC :a"), {"a": 1}),
        (sa.text("SELECT FROM generate_series(1, :a)"), {"a": 2}),
        (sa.text("SELECT 1 / (:a - n) FROM generate_series(1, 9000) n"), {"a": 8000}),
        (sa.select(THINGS.c.id).where(THINGS.c.id.in_(range(70_000))), None),
        (sa.text("-- nothing"), None),
    ]
    for step in steps:
        expected = outcome(stock, *step)
        assert outcome(ours.fetch, *step) == outcome(ours.transact, *step) == expected
    streamed = sa.select(sa.func.generate_series(1, 5)).execution_options(yield_per=2)
    assert outcome(ours.fetch, streamed) == outcome(stock, streamed)


@pytest.mark.parametrize("ours", ["blocking", "async"], indirect=True)
def test_one_statement_takes_one_round_trip_and_a_transaction_two(ours, relay):
    ours.fetch(ONE)
    for run, statement, trips in [
        (ours.fetch, ONE, 1),
        (ours.fetch, sa.select(sa.func.now()), 1),
        (ours.fetch, sa.text("CREATE TABLE counted AS SELECT 1 AS id"), 1),
        (ours.fetch, sa.table("counted", sa.column("id")).insert().values(id=2), 1),
        (ours.transact, ONE, 2),
    ]:
        before = relay.trips
        run(statement)
        assert relay.trips - before == trips


def test_a_transaction_keeps_its_options_and_rolls_its_first_statement_back(ours, stock):
    names = ("transaction_isolation", "transaction_read_only", "statement_timeout")

    def settings_in(session):
        options = {"isolation_level": "SERIALIZABLE", "postgresql_readonly": True}
        session.connection(execution_options=options)
        return session.execute(sa.select(*map(sa.func.current_setting, names))).one()

    def add_and_fail(session):
        session.execute(THINGS.insert().values(id=1))
        raise KeyError

    assert ours.in_session(settings_in) == ("serializable", "on", "10s")
    assert ours.fetch(sa.select(*map(sa.func.current_setting, names))) == [
        ("read committed", "off", "10s")
    ]
    with pytest.raises(KeyError):
        ours.in_session(add_and_fail)
    assert ours.fetch(THINGS.select()) == []
    stock(THINGS.insert().values(id=1))
    assert ours.in_session(lambda s: s.execute(THINGS.update().values(id=2)).rowcount) == 1


def test_a_new_time_zone_applies_to_its_transaction_and_a_new_loader_to_all(ours):
    noon = sa.text("SELECT timestamptz '2020-06-01 12:00Z'")
    assert ours.fetch(noon)[0][0].hour == 17

    def in_utc(session):
        session.execute(sa.text("SET TIME ZONE 'UTC'"))
        return session.scalar(noon).hour

    assert (ours.in_session(in_utc), ours.fetch(noon)[0][0].hour) == (12, 17)

    def register(session):
        adapters = session.connection().connection.driver_connection.adapters
        adapters.register_loader("timestamptz", TextLoader)

    ours.in_session(register)
    assert ours.fetch(noon) == [("2020-06-01 17:45:00+05:45",)]


TENANT = sa.func.current_setting("app.tenant", True)
NAME_TENANT = "SELECT set_config('app.tenant', %(t)s, true)", {"t": "acme"}


def name_and_commit(connection, *_):
    connection.cursor().execute("SET app.tenant = 'acme'")
    connection.commit()


def refuse(*_):
    raise PermissionError


@contextmanager
def listening(target, name, listener):
    sa.event.listen(target, name, listener)
    try:
        yield
    finally:
        sa.event.remove(target, name, listener)


@pytest.mark.parametrize(
    ("name", "listener"),
    [
        ("checkout", name_and_commit),
        ("checkout", lambda connection, *_: connection.cursor().execute(*NAME_TENANT)),
        ("begin", lambda connection: connection.connection.cursor().execute(*NAME_TENANT)),
        ("before_cursor_execute", lambda _, cursor, *__: cursor.execute(*NAME_TENANT)),
        ("do_execute", lambda cursor, *_: cursor.execute(*NAME_TENANT) and None),
        ("after_begin", lambda _, __, connection: connection.exec_driver_sql(*NAME_TENANT)),
    ],
)
def test_a_listener_can_name_the_tenant_for_the_statement(ours, stock, name, listener):
    ours.fetch(ONE)  # SQLAlchemy's own first queries
    add = THINGS.insert().values(id=sa.bindparam("n"), words=pg.array([TENANT]))
    with listening(Session if name == "after_begin" else ours.engine, name, listener):
        ours.fetch(add, {"n": 1})
        ours.transact(add, {"n": 2})
    assert stock(sa.select(THINGS.c.words)) == [(["acme"],)] * 2
    assert ours.fetch(sa.select(TENANT)) == [("",)]


@pytest.mark.parametrize(
    "name", ["after_cursor_execute", "after_execute", "commit", "before_commit"]
)
def test_a_listener_can_call_a_write_off(ours, stock, name):
    ours.fetch(ONE)
    with listening(Session if name == "before_commit" else ours.engine, name, refuse):
        for run in (ours.fetch, ours.transact):
            with pytest.raises(PermissionError):
                run(THINGS.insert().values(id=1))
    assert stock(THINGS.select()) == ours.fetch(THINGS.select()) == []


def test_a_filter_on_every_session_query_holds_for_fetch_too(ours, stock):
    class Thing:
        pass

    def only_even(state):
        state.statement = state.statement.options(with_loader_criteria(Thing, Thing.id % 2 == 0))

    registry().map_imperatively(Thing, THINGS)
    stock(THINGS.insert(), [{"id": n} for n in range(1, 5)])
    with listening(Session, "do_orm_execute", only_even):
        rows = ours.fetch(sa.select(Thing).order_by(Thing.id))
        assert [(row.id, row.made.year) for row in rows] == [(2, 2020), (4, 2020)]
        assert ours.fetch(sa.delete(Thing).where(Thing.id < 3).returning(Thing.id)) == [(2,)]
        assert ours.fetch(sa.update(Thing).values(tags=None)) == []
    changed = sa.select(THINGS.c.id).where(THINGS.c.made == date(2021, 1, 1))
    assert stock(changed) == [(4,)]


def test_a_write_is_one_transaction_with_its_defaults_and_the_reading_of_its_rows(ours, stock):
    class Unreadable(sa.TypeDecorator):
        impl, cache_ok, process_result_value = sa.Integer, True, refuse

    def with_tenant(context):
        context.cursor.execute(*NAME_TENANT)
        return 1

    key = sa.Column("id", sa.Integer, default=with_tenant)
    things = sa.Table("things", sa.MetaData(), key, sa.Column("tags", sa.Text))
    add = things.insert().values(tags=TENANT)
    for run in (ours.fetch, ours.transact):
        with pytest.raises(PermissionError):
            run(add.returning(sa.type_coerce(key, Unreadable)))
        run(add)
        assert stock(things.delete().returning(things.c.tags)) == [("acme",)]


def test_a_write_inside_from_statement_is_stored_only_if_its_rows_can_be_read(ours, stock):
    class Unreadable(sa.TypeDecorator):
        impl, cache_ok, process_result_value = sa.Integer, True, refuse

    def add(number, kind):
        things = sa.Table("things", sa.MetaData(), sa.Column("id", kind, primary_key=True))
        thing = registry().map_imperatively(type("Thing", (), {}), things).class_
        return sa.select(thing).from_statement(sa.insert(thing).values(id=number).returning(thing))

    assert ours.fetch(add(1, sa.Integer)) == [(1,)]
    with pytest.raises(PermissionError):
        ours.fetch(add(2, Unreadable))
    assert stock(sa.text("SELECT id FROM things")) == [(1,)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"isolation_level": "SERIALIZABLE"}, ("serializable", "off", "off")),
        ({"postgresql_readonly": True}, ("read committed", "on", "off")),
        ({"postgresql_deferrable": True}, ("read committed", "off", "on")),
        ({"isolation_level": "AUTOCOMMIT"}, ("read committed", "off", "off")),
    ],
)
def test_an_engines_options_hold_for_both(ours, stock, options, expected):
    ours.engine.update_execution_options(**options)
    names = ("transaction_isolation", "transaction_read_only", "transaction_deferrable")
    for number, run in enumerate((ours.fetch, ours.transact)):
        assert run(sa.select(*map(sa.func.current_setting, names))) == [expected]
        added = outcome(run, THINGS.insert().values(id=number))
        assert added == [] if expected[1] == "off" else added[0] is sa.exc.InternalError
    assert len(stock(THINGS.select())) == (2 if expected[1] == "off" else 0)


def test_a_commit_after_a_swallowed_error_raises_unless_a_savepoint_held_it(ours, stock):
    def add_two(session, guard):
        session.execute(THINGS.insert().values(id=1))
        with suppress(sa.exc.IntegrityError), guard(session):
            session.execute(THINGS.insert().values(id=1))

    with pytest.raises(sa.exc.InternalError, match=r"nothing was committed.*begin_nested"):
        ours.in_session(lambda session: add_two(session, nullcontext))
    assert ours.fetch(THINGS.select()) == []
    ours.in_session(lambda session: add_two(session, Session.begin_nested))
    assert stock(sa.select(THINGS.c.id)) == [(1,)]


def test_what_is_not_one_statement_is_refused_and_harms_nothing(ours, stock):
    with pytest.raises(TypeError, match="use a transaction"):
        ours.fetch(THINGS.insert(), [{"id": 1}, {"id": 2}])
    with pytest.raises(sa.exc.ProgrammingError, match="multiple commands"):
        ours.fetch(sa.text("SELECT 1; SELECT 2"))
    for direction in ("TO STDOUT", "FROM STDIN"):
        with pytest.raises(sa.exc.ProgrammingError, match="copy"):
            ours.fetch(sa.text(f"COPY things {direction}"))
    with pytest.raises(DatabaseUnavailable, match="cannot be reached"):
        ours.fetch(sa.select(sa.func.pg_terminate_backend(sa.func.pg_backend_pid())))
    assert ours.fetch(ONE) == [(1,)]


@pytest.mark.parametrize(("way", "connection"), [("fetch", "first"), ("transact", "idle")])
def test_a_cancellation_at_any_step_stays_one_and_harms_no_other(
    ours, monkeypatch, way, connection
):
    monkeypatch.setattr("headroom_runtime.postgres.driver.listeners.PING_AFTER", 0)
    with_timeout, steps_left = TimeoutConnection.with_timeout, 0

    def cancelled_when_due(self, operation):
        nonlocal steps_left
        operation = with_timeout(self, operation)
        try:
            wanted = next(operation)
            if (steps_left := steps_left - 1) == 0:
                raise asyncio.CancelledError
            while True:
                wanted = operation.send((yield wanted))
        except StopIteration as end:
            return end.value

    monkeypatch.setattr(TimeoutConnection, "with_timeout", cancelled_when_due)
    for step in itertools.count(1):
        new = Ours(sys.modules[ours.pool.__module__])
        if connection == "idle":
            new.fetch(ONE)
        steps_left = step
        with suppress(asyncio.CancelledError):
            getattr(new, way)(ONE)
            assert steps_left > 0 and step > 2, "the cancellation was lost"
        is_done, steps_left = steps_left > 0, 0
        assert [new.fetch(ONE) for _ in range(3)] == [[(1,)]] * 3
        new.close()
        if is_done:
            break


@pytest.mark.parametrize("ours", ["blocking-unknown", "async-unknown"], indirect=True)
def test_an_unknown_sqlalchemy_gets_its_own_cursor_and_queue_and_one_line(ours, relay, caplog):
    (line,) = (record.message for record in caplog.get_records("setup"))
    assert "the database's fast path is off" in line and "sqlalchemy" in line
    assert ours.engine.dialect.execution_ctx_cls.__module__.startswith("sqlalchemy.")
    assert not isinstance(ours.engine.pool._pool, LockFreeQueue)
    ours.fetch(ONE)
    before = relay.trips
    assert ours.fetch(sa.select(sa.func.current_setting("statement_timeout"))) == [("10s",)]
    assert relay.trips - before == 3
