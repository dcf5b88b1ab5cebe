"""What the caller is told when the server goes away, or stops taking writes."""

import asyncio
import sys

import pytest
import sqlalchemy as sa

from headroom_runtime.admission import pools
from headroom_runtime.postgres.driver.connection import TimeoutConnection
from headroom_runtime.postgres.pool import DatabaseUnavailable, OutcomeUnknown
from headroom_runtime.postgres.text.statements import traits
from tests.runtime.postgres.conftest import Postgres
from tests.runtime.postgres.pools import Ours
from tests.support.serving import wait_for

ADD = sa.text("INSERT INTO kept VALUES (:n)").bindparams(n=1)
COUNT = sa.text("SELECT count(*) FROM kept")
TABLE = """CREATE TABLE kept (n int);
CREATE FUNCTION add_one() RETURNS void LANGUAGE sql AS 'INSERT INTO kept VALUES (1)'"""


@pytest.fixture
def kept(ours, empty):
    empty.query(TABLE)
    ours.fetch(COUNT)
    return lambda: empty.query(COUNT.text)[0][0]


def test_only_a_write_whose_commit_was_sent_is_unknown(ours, relay, kept):
    moved = sa.text("WITH added AS (INSERT INTO kept VALUES (1) RETURNING n) TABLE added")
    for run, statement, cut_at, told, stored in [
        (ours.fetch, ADD, b"COMMIT", OutcomeUnknown, 1),
        (ours.fetch, moved, b"COMMIT", OutcomeUnknown, 1),
        (ours.fetch, sa.select(sa.func.add_one()), b"COMMIT", OutcomeUnknown, 1),
        (ours.transact, ADD, b"COMMIT", OutcomeUnknown, 1),
        (ours.transact, ADD, b"INSERT", DatabaseUnavailable, 0),
        (ours.fetch, COUNT, b"COMMIT", DatabaseUnavailable, 0),
        (ours.transact, COUNT, b"COMMIT", DatabaseUnavailable, 0),
    ]:
        before, relay.cut_at = ours.fetch(COUNT)[0][0], cut_at
        with pytest.raises(told) as raised:
            run(statement)
        assert isinstance(raised.value, DatabaseUnavailable) == (not stored)
        assert kept() - before == stored


def test_so_is_one_in_autocommit_but_not_one_that_the_server_ended_first(ours, relay, kept):
    ended = "INSERT INTO kept SELECT pg_terminate_backend(pg_backend_pid())::int FROM pg_sleep(0)"
    with pytest.raises(DatabaseUnavailable):
        ours.fetch(sa.text(ended))
    ours.engine.update_execution_options(isolation_level="AUTOCOMMIT")
    ours.fetch(COUNT)
    relay.cut_at = b"INSERT"
    with pytest.raises(OutcomeUnknown):
        ours.fetch(ADD)
    assert kept() == 1


def test_a_write_that_is_given_up_while_it_waits_is_not_stored(ours, empty, kept, monkeypatch):
    with_timeout = TimeoutConnection.with_timeout

    def cancelled_once_it_waits(self, operation):
        operation = with_timeout(self, operation)
        try:
            wanted = next(operation)
            while not empty.connections("wait_event_type = 'Lock'"):
                wanted = operation.send((yield wanted))
        except StopIteration as end:
            return end.value
        raise asyncio.CancelledError

    monkeypatch.setattr(TimeoutConnection, "with_timeout", cancelled_once_it_waits)
    for run in (ours.fetch, ours.transact):
        with empty.connect() as other, other.transaction():
            other.execute("LOCK kept")
            with pytest.raises(asyncio.CancelledError):
                run(ADD)
            wait_for(lambda: not empty.connections("wait_event_type = 'Lock'"))
        assert kept() == 0


def test_a_request_that_has_stored_something_is_not_told_to_try_again(ours, kept, request):
    before = pools.current_handler.set(pools.Handler())
    request.addfinalizer(lambda: pools.current_handler.reset(before))
    too_slow = sa.text("SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(5)")
    for first, text in [(COUNT, "try again"), (ADD, "may have been stored")]:
        ours.fetch(first)
        with pytest.raises(DatabaseUnavailable, match=text):
            ours.fetch(too_slow)


@pytest.mark.parametrize(
    ("statement", "writes"),
    [
        ("SELECT 'insert' FROM books /* delete */ FOR NO KEY UPDATE", False),
        ("(SELECT 1) UNION (SELECT 2) FOR UPDATE", False),
        ("SET LOCAL statement_timeout = 0; SELECT 1;", False),
        ("SELECT 1; TRUNCATE books", True),
        ("-- a note\nupdate books set title = ''", True),
        ("SELECT * INTO copied FROM books", True),
        ("EXPLAIN ANALYZE DELETE FROM books", True),
        ("CALL tidy()", True),
    ],
)
def test_a_statement_is_a_read_only_if_its_text_shows_it(statement, writes):
    assert traits(statement).writes == writes


@pytest.fixture(scope="module")
def second_server():
    with Postgres() as server:
        yield server


def test_writes_follow_a_failover_and_reads_outlast_having_no_primary(
    ours, empty, second_server, monkeypatch
):
    first, second = empty, second_server
    second.name = "postgres"
    second.query(f"CREATE DATABASE {first.name}")
    second.name = first.name
    for server in (first, second):
        server.query(TABLE)
    hosts = f"{first.port},127.0.0.1:{second.port}"
    monkeypatch.setenv("DATABASE_URL", first.url(hosts))
    monkeypatch.setattr("headroom_runtime.postgres.driver.listeners.RECONNECT_AFTER", 0)
    both = Ours(sys.modules[ours.pool.__module__])

    def set_read_only(server, value):
        server.query(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        server.query("SELECT pg_reload_conf()")
        wait_for(lambda: server.query("SHOW transaction_read_only") == [(value,)])

    try:
        for run, old, new in [(both.fetch, first, second), (both.transact, second, first)]:
            run(ADD)
            set_read_only(new, "off")
            set_read_only(old, "on")
            wait_for(lambda: both.fetch(sa.text("SHOW transaction_read_only")) == [("on",)])
            with pytest.raises(DatabaseUnavailable, match="takes no writes"):
                run(ADD)
            run(ADD)
        assert [server.query(COUNT.text) for server in (first, second)] == [[(2,)]] * 2

        set_read_only(first, "on")
        both.finish(both.pool.engine.dispose())
        assert both.fetch(COUNT) == [(2,)]
    finally:
        for server in (first, second):
            set_read_only(server, "off")
        both.close()


def test_a_write_in_a_transaction_that_the_app_made_read_only_is_the_apps_fault(ours, kept):
    def work(session):
        session.execute(sa.text("SET TRANSACTION READ ONLY"))
        session.execute(ADD)

    with pytest.raises(sa.exc.InternalError):
        ours.in_session(work)
