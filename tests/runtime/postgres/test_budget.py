"""Queries that outlive their callers or their timeout, as `pg_stat_activity` shows them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import psycopg
import pytest

from tests.runtime.postgres.conftest import PASSWORD
from tests.support.serving import burst, wait_for

SLEEPING = "wait_event = 'PgSleep'"
WAYS = ("fetch", "transaction")
# It ends only when the test gives it the lock. PostgreSQL signals twice for one cancel, and the
# second may come while the first is handled, hence two handlers.
STUBBORN = """DO $$ BEGIN LOOP BEGIN LOOP
BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN; EXCEPTION WHEN query_canceled THEN END;
END LOOP; EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$"""


@pytest.fixture
def service(sql_service):
    yield sql_service
    assert not sql_service.logged("Traceback") and not sql_service.logged("QueuePool")


def path(way, *statements, **more):
    return f"/sql/{way}?{urlencode({'sql': statements, **more}, doseq=True)}"


def sleep(seconds):
    return f"SELECT pg_sleep({seconds}), :one"


@pytest.mark.parametrize("pooled", [False, True])
def test_a_query_that_is_given_up_is_cancelled_and_the_budget_holds(
    service, postgres, pgbouncer, pooled
):
    service.start(DB_MAX_CONNECTIONS=6, DATABASE_URL=postgres.url(pooled and pgbouncer))
    paths = [
        path(way, "INSERT INTO books (title, author) SELECT :one, pg_sleep(50)", **how)
        for patience in (0.2, 0.2, 0.01, 0.003)  # the short ones end while it connects
        for how in ({"patience": patience}, {"patience": patience, "kill": 1})
        for way in WAYS
    ]
    seen = []
    with ThreadPoolExecutor() as pool:
        load = pool.submit(asyncio.run, burst(service.port, paths * 5, over=2.5))
        wait_for(lambda: seen.append(postgres.connections()) or load.done(), every=0.01)
    assert set(load.result()) == {202} and 0 < max(seen) <= 6
    # On a slow machine, all of those may have ended before their queries began.
    assert service.get(path("fetch", sleep(50), patience=3)).status == 202
    wait_for(lambda: not postgres.connections("state != 'idle'"), 6)  # the timeout is 10 s
    wait_for(lambda: service.metric("db_pool_in_use") == 0)
    assert service.metric("db_abandoned_total") > 0
    assert [service.get("/books").json()["items"] for _ in range(12)] == [[]] * 12


def test_one_that_will_not_end_keeps_its_place_and_delays_nobody(service, postgres):
    service.start(
        WEB_CONCURRENCY=1, DB_MAX_CONNECTIONS=2, DB_STATEMENT_TIMEOUT="1m", DB_POOL_TIMEOUT="500ms"
    )
    stuck = "wait_event = 'advisory'"
    with postgres.connect() as holder:
        holder.execute("SELECT pg_advisory_lock(7)")
        assert service.get(path("fetch", STUBBORN, patience=1.5)).status == 202
        assert [service.get("/books").status for _ in range(4)] == [200] * 4
        assert service.get(path("transaction", STUBBORN, patience=1, kill=1)).status == 202
        refusal = service.get("/books")
        assert (refusal.status, refusal.headers["X-Request-Refused"]) == (503, None)
        wait_for(lambda: postgres.connections(stuck) == 2)
        assert postgres.connections() == service.metric("db_pool_in_use") == 2
    wait_for(lambda: service.get("/books").status == 200)
    wait_for(lambda: service.metric("db_pool_in_use") == 0)


@pytest.mark.either_framework
def test_the_queries_of_a_killed_worker_end(service, postgres):
    service.start(WEB_CONCURRENCY=1, DB_STATEMENT_TIMEOUT="1m")
    with ThreadPoolExecutor() as pool:
        for way in WAYS:
            pool.submit(service.get, path(way, sleep(50), patience=3))
        wait_for(lambda: postgres.connections(SLEEPING) == 2)
        theirs = postgres.query(f"SELECT pid FROM pg_stat_activity WHERE {SLEEPING}")
        service.family("gunicorn")[1].kill()
        pids = ", ".join(str(pid) for (pid,) in theirs)
        wait_for(lambda: not postgres.connections(f"pid IN ({pids})"), 20)


@pytest.mark.either_framework
def test_a_transaction_may_set_its_own_timeout(service, postgres):
    service.start(WEB_CONCURRENCY=1, DB_STATEMENT_TIMEOUT="500ms")
    longer = "SET LOCAL statement_timeout = '60s'"
    strict = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"  # which must come before any query
    expected = {
        path("transaction", longer, strict, sleep(3.5)): 200,
        path(
            "transaction", "SELECT set_config('statement_timeout', '0', true), :one", sleep(3.5)
        ): 200,
        path("transaction", f"{longer}; SELECT pg_sleep(3.5)"): 200,
        path("transaction", longer.replace("60s", "3s"), sleep(50)): 503,
        path("transaction", sleep(50)): 503,
        path("fetch", longer, sleep(50)): 503,
    }
    assert asyncio.run(burst(service.port, list(expected))) == list(expected.values())
    assert service.metric("db_unavailable_total", reason="statement") == 3
    assert asyncio.run(burst(service.port, [path(way, sleep(2)) for way in WAYS] * 3)) == [503] * 6


@pytest.mark.either_framework
def test_a_paused_pgbouncer_is_waited_for_and_no_connection_is_lost(service, postgres, pgbouncer):
    service.start(WEB_CONCURRENCY=1, DATABASE_URL=postgres.url(pgbouncer))
    place = {"host": "127.0.0.1", "port": pgbouncer, "dbname": "pgbouncer"}
    with psycopg.connect(**place, user="app", password=PASSWORD, autocommit=True) as admin:

        def clients():
            return {row[5] for row in admin.execute("SHOW CLIENTS")}  # their ports

        assert set(asyncio.run(burst(service.port, [path("fetch", sleep(0.3))] * 4))) == {200}
        before = clients()
        time.sleep(1.1)  # so that they are pinged, and the two new ones are not
        admin.execute("PAUSE")
        with ThreadPoolExecutor() as pool:
            paths = [path(way, sleep(0)) for way in WAYS] * 3
            load = pool.submit(asyncio.run, burst(service.port, paths))
            time.sleep(4.5)
            assert not load.done()
            admin.execute("RESUME")
        assert load.result() == [200] * 6
        assert before < clients()
