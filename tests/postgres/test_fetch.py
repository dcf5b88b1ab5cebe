"""`fetch`, and a transaction's first statement, beside SQLAlchemy with nothing of ours."""

import asyncio
import enum
import inspect
import itertools
import socket
import sys
import threading
import uuid
from contextlib import asynccontextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from psycopg.types.string import TextLoader
from sqlalchemy.dialects import postgresql as pg
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from headroom_runtime.postgres import async_pool, sync_pool
from headroom_runtime.postgres.connection import Guarded
from headroom_runtime.postgres.pool import DatabaseUnavailable
from headroom_runtime.postgres.settings import DatabaseSettings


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


class Ours:
    """Either kind of pool, behind calls that block."""

    def __init__(self, kind):
        self.runner, self.pool = asyncio.Runner(), kind.Pool()
        self.engine = getattr(self.pool.engine, "sync_engine", self.pool.engine)

    def finish(self, result):
        return self.runner.run(result) if inspect.iscoroutine(result) else result

    def fetch(self, statement, values=None):
        return self.finish(self.pool.fetch(statement, values))

    @asynccontextmanager
    async def session(self):
        async with self.pool.turn(), AsyncSession(self.pool.engine) as session, session.begin():
            yield session

    def in_session(self, work):
        async def in_task():
            async with self.session() as session:
                return await session.run_sync(work)

        if self.engine is not self.pool.engine:
            return self.finish(in_task())
        with self.pool.turn(), Session(self.engine) as session, session.begin():
            return work(session)

    def transact(self, statement, values=None):
        async def in_task():
            async with self.session() as session:
                return rows_of(await session.execute(statement, values))

        if self.engine is not self.pool.engine:
            return self.finish(in_task())
        return self.in_session(lambda session: rows_of(session.execute(statement, values)))


def rows_of(result):
    return result.all() if result.returns_rows else []


class Relay:
    """Counts the times that the client speaks after the server has."""

    def __init__(self, port):
        self.listener, self.trips, self.last = socket.create_server(("127.0.0.1", 0)), 0, None
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server, "client"), (server, client, "server")):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, target, speaker):
        with source, suppress(OSError):
            while data := source.recv(2**16):
                self.trips += speaker == "client" != self.last
                self.last = speaker
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@pytest.fixture
def relay(empty):
    relay = Relay(empty.port)
    yield relay
    relay.listener.shutdown(socket.SHUT_RDWR)
    relay.listener.close()


@pytest.fixture(params=[sync_pool, async_pool], ids=["blocking", "async"])
def ours(request, empty, relay, monkeypatch, tmp_path):
    empty.query(f"ALTER DATABASE {empty.name} SET TimeZone = 'Asia/Kathmandu'")
    (tmp_path / "pyproject.toml").write_text('[tool.headroom]\napp = "a:b"\ninterface = "wsgi"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE_URL", empty.url(relay.listener.getsockname()[1]))
    monkeypatch.setattr("headroom_runtime.postgres.pool.PING_AFTER", 600)
    ours = Ours(request.param)
    yield ours
    ours.finish(ours.pool.engine.dispose())
    ours.runner.close()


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
        return type(error), type(cause), str(cause)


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


def test_one_statement_takes_one_round_trip_and_a_transaction_two(ours, relay):
    ours.fetch(ONE)
    for run, statement, trips in [
        (ours.fetch, ONE, 1),
        (ours.fetch, sa.select(sa.func.now()), 1),
        (ours.transact, ONE, 2),
    ]:
        before = relay.trips
        assert run(statement)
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


def test_a_new_time_zone_or_loader_applies_to_the_next_statement(ours):
    noon = sa.text("SELECT timestamptz '2020-06-01 12:00Z'")
    assert ours.fetch(noon)[0][0].hour == 17
    ours.fetch(sa.text("SET TIME ZONE 'UTC'"))  # on the one connection that there is
    assert ours.fetch(noon)[0][0].hour == 12

    def register(session):
        adapters = session.connection().connection.driver_connection.adapters
        adapters.register_loader("timestamptz", TextLoader)

    ours.in_session(register)
    assert ours.fetch(noon) == [("2020-06-01 12:00:00+00",)]


def test_listeners_may_run_statements_of_their_own(ours, stock):
    @sa.event.listens_for(ours.engine, "before_cursor_execute")
    def name_tenant(_connection, cursor, *_):
        cursor.execute("SELECT set_config('app.tenant', %s, true)", ["acme"])

    tenant = sa.func.current_setting("app.tenant")
    add = THINGS.insert().values(id=sa.bindparam("n"), words=pg.array([tenant]))
    ours.fetch(add, {"n": 1})
    ours.transact(add, {"n": 2})
    assert stock(sa.select(THINGS.c.words)) == [(["acme"],)] * 2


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
    monkeypatch.setattr("headroom_runtime.postgres.pool.PING_AFTER", 0)
    watched, steps_left = Guarded.watched, 0

    def cancelled_when_due(self, operation):
        nonlocal steps_left
        operation = watched(self, operation)
        try:
            wanted = next(operation)
            if (steps_left := steps_left - 1) == 0:
                raise asyncio.CancelledError
            while True:
                wanted = operation.send((yield wanted))
        except StopIteration as end:
            return end.value

    monkeypatch.setattr(Guarded, "watched", cancelled_when_due)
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
        new.finish(new.pool.engine.dispose())
        new.runner.close()
        if is_done:
            break
