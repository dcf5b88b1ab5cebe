"""Nothing of a database session reaches the connection's next user, or another process."""

import asyncio
import multiprocessing
import sys
from contextlib import suppress

import psycopg
import pytest
import sqlalchemy as sa

from tests.runtime.postgres.pools import Ours
from tests.support.serving import wait_for

STATE = sa.text("""SELECT current_setting('search_path'), current_user, session_user,
    current_setting('TimeZone'), current_setting('application_name'), current_setting('work_mem'),
    nullif(current_setting('app.tenant', true), ''), nullif(current_setting('app.zone', true), ''),
    ARRAY(SELECT objid FROM pg_locks WHERE locktype = 'advisory'),
    ARRAY(SELECT relname FROM pg_class WHERE relpersistence = 't'),
    ARRAY(SELECT name FROM pg_prepared_statements), ARRAY(SELECT pg_listening_channels()),
    ARRAY(SELECT name FROM pg_cursors WHERE is_holdable)""")
PID = sa.text("SELECT pg_backend_pid()")
FUNCTION = """CREATE FUNCTION {}() RETURNS text LANGUAGE sql
AS $$ SELECT set_config('{}', 'by a function', false) $$"""
CHANGES = [
    "SET search_path = other",
    "SET TIME ZONE 'UTC'",
    "SET ROLE pg_monitor",
    "SET SESSION AUTHORIZATION postgres",
    "SELECT set_config('app.tenant', 'acme', false)",
    "SELECT public.name_tenant()",
    "SELECT pg_advisory_lock(7)",
    "CREATE TEMP TABLE mine (n int)",
    "PREPARE mine AS SELECT 1",
    "LISTEN mine",
    "DECLARE mine CURSOR WITH HOLD FOR SELECT 1",
    "RESET ALL",
]


@pytest.fixture(params=["direct", "pooled"])
def either(request, ours, empty, monkeypatch):
    empty.query(FUNCTION.format("name_tenant", "app.tenant"))
    if request.param == "pooled":
        port = request.getfixturevalue("pgbouncer")
        monkeypatch.setenv("DATABASE_URL", empty.url(port))
    either = Ours(sys.modules[ours.pool.__module__])
    either.is_pooled = request.param == "pooled"
    if either.is_pooled:  # so that it has several sessions to hand out
        options = either.pool.settings.parameters()
        with psycopg.connect(**options) as one, psycopg.connect(**options) as other:
            assert one.execute(PID.text).fetchone() != other.execute(PID.text).fetchone()
    yield either
    either.close()


def ways(ours):
    def then_fail(statement):
        def work(session):
            session.execute(statement)
            session.execute(sa.text("SELECT 1 / 0"))

        with pytest.raises(sa.exc.DataError):
            ours.in_session(work)

    def on_a_connection(statement):
        ours.with_connection(
            lambda connection: (connection.execute(statement), connection.commit())
        )

    return [ours.fetch, ours.transact, then_fail, on_a_connection]


def on_connect(ours, *statements, how="commit"):
    @sa.event.listens_for(ours.engine, "connect")
    def set_up(connection, _entry):
        connection.autocommit = how == "autocommit"
        for statement in statements:
            connection.cursor().execute(*statement if isinstance(statement, tuple) else [statement])
        if how == "commit":
            connection.commit()
        elif how == "autocommit":
            connection.autocommit = False


def assert_nothing_stays(ours):
    (first,) = ours.fetch(STATE)
    for change in CHANGES:
        for run in ways(ours):
            run(sa.text(change))
            seen = [*ours.fetch(STATE), *ours.fetch(STATE), *ours.transact(STATE)]
            assert seen == [first] * 3, (change, run)
    return first


def test_the_next_user_sees_none_of_it_and_the_connection_is_kept(either):
    pid = either.fetch(PID)
    assert assert_nothing_stays(either)[4] == "headroom"
    assert either.is_pooled or either.fetch(PID) == pid


@pytest.mark.parametrize("how", ["commit", "autocommit", "no commit"])
def test_what_a_connect_listener_set_stays(either, how):
    zone = "SELECT set_config(%(name)s, %(value)s, false)", {"name": "app.zone", "value": "a;'b"}
    on_connect(either, "SET search_path = shop, public; SET work_mem = '5MB'", zone, how=how)
    state = assert_nothing_stays(either)
    assert (state[0], state[5], state[7]) == ("shop, public", "5MB", "a;'b")


def test_a_batch_that_begins_a_transaction_has_those_settings_and_its_timeout(either, empty):
    seen = "current_setting('app.zone') || current_setting('statement_timeout')"
    empty.query(f"CREATE TABLE kept (n int, seen text DEFAULT {seen})")
    on_connect(either, "SET app.zone = 'eu'")
    for _ in range(3):
        either.transact(sa.text("INSERT INTO kept VALUES (:n)"), [{"n": 1}, {"n": 2}])
    assert empty.query("SELECT seen FROM kept") == [("eu10s",)] * 6


def test_the_options_that_a_user_set_on_the_driver_do_not_reach_the_next(ours):
    names = ("transaction_isolation", "transaction_read_only", "transaction_deferrable")
    options = sa.select(*map(sa.func.current_setting, names), sa.func.pg_backend_pid())

    def change(connection):
        dbapi = connection.connection.dbapi_connection
        dbapi.set_isolation_level(psycopg.IsolationLevel.REPEATABLE_READ)
        dbapi.set_read_only(True)
        dbapi.set_deferrable(True)
        return connection.execute(options).one()

    *changed, pid = ours.with_connection(change)
    assert changed == ["repeatable read", "on", "on"]
    assert ours.fetch(options) == [("read committed", "off", "off", pid)]


def test_a_listener_on_every_pool_names_a_tenant_for_one_use_only(ours):
    tenants = ["a", "b", None]

    def name_tenant(connection, *_):
        if tenant := tenants.pop(0):
            connection.cursor().execute(f"SET app.tenant = '{tenant}'")

    sa.event.listen(sa.Pool, "checkout", name_tenant)
    try:
        seen = sa.text("SELECT current_setting('app.tenant'), pg_backend_pid()")
        names, pids = zip(*(ours.fetch(seen)[0] for _ in range(3)), strict=True)
    finally:
        sa.event.remove(sa.Pool, "checkout", name_tenant)
    assert (names, len(set(pids))) == (("a", "b", ""), 1)


def test_so_do_its_role_its_objects_and_what_its_functions_set(ours, empty):
    empty.query(FUNCTION.format("name_tenant", "app.tenant"))
    empty.query(FUNCTION.format("name_zone", "app.zone"))
    objects = "CREATE TEMP TABLE kept (n int)", "PREPARE kept AS SELECT 1", "LISTEN kept"
    on_connect(ours, *objects, "SELECT name_zone()", "SET ROLE postgres")
    pid = ours.fetch(PID)
    assert ours.transact(PID) == pid
    (first,) = ours.fetch(STATE)
    assert (first[1], first[7], *first[9:12]) == ("postgres", "by a function", *[["kept"]] * 3)
    for change in CHANGES:
        ours.fetch(sa.text(change))
        # One that was closed takes a moment to end.
        wait_for(lambda: not empty.query("SELECT FROM pg_locks WHERE locktype = 'advisory'"))
        ours.fetch(PID)
        wait_for(lambda: empty.connections() == 1)
        assert ours.fetch(STATE) == [first], change


def test_a_connection_that_is_held_keeps_its_session_across_commits(ours, empty):
    locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"

    def under_a_lock(connection):
        connection.execute(sa.text("SELECT pg_advisory_lock(7)"))
        connection.commit()
        with sa.orm.Session(connection) as session, session.begin():
            session.execute(PID)
        connection.connection.dbapi_connection.autocommit = True
        return empty.query(locks)

    def undone(session):
        session.execute(sa.text("CREATE TABLE undone ()"))
        session.rollback()

    assert (ours.with_connection(under_a_lock), empty.query(locks)) == ([(1,)], [(0,)])
    ours.in_session(undone)
    assert empty.query("SELECT to_regclass('undone')") == [(None,)]


ECHO = sa.text("SELECT cast(:n AS int), pg_backend_pid()")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_connections_of_its_own_and_cannot_end_its_parents(ours, empty):
    empty.query("CREATE TABLE kept (n int)")
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def in_child(inherited):
        ours.runner = asyncio.Runner()
        with suppress(Exception):
            inherited.pgconn.exec_(b"ROLLBACK")
        rows = [run(ECHO, {"n": n})[0] for n in range(20) for run in (ours.fetch, ours.transact)]
        answers.put(([row[0] for row in rows], {row[1] for row in rows}, inherited.closed))

    def with_children(session):
        session.execute(sa.text("INSERT INTO kept VALUES (1)"))
        inherited = session.connection().connection.driver_connection
        children = [context.Process(target=in_child, args=[inherited]) for _ in range(3)]
        for child in children:
            child.start()
        rows = [session.execute(ECHO, {"n": -n}).one() for n in range(40)]
        for child in children:
            child.join(60)
        assert [child.exitcode for child in children] == [0] * 3
        return [row[0] for row in rows], {row[1] for row in rows}

    numbers, (parent,) = ours.in_session(with_children)
    assert numbers == [-n for n in range(40)]
    for _ in range(3):
        numbers, pids, is_closed = answers.get()
        assert numbers == sorted([*range(20)] * 2) and parent not in pids and is_closed
    assert (empty.query("TABLE kept"), ours.fetch(PID)) == ([(1,)], [(parent,)])
