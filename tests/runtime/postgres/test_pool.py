import asyncio
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from math import inf

import pytest

from headroom_runtime.admission.pools import BlockingPool
from tests.support.serving import burst, wait_for

JSON = {"Content-Type": "application/json"}
EMMA = json.dumps({"title": "Emma", "author": "Jane Austen"})
SLEEPING = "wait_event = 'PgSleep'"


@pytest.mark.threads
@pytest.mark.either_framework
def test_one_worker_runs_five_queries_at_once(books, postgres):
    books.start(WEB_CONCURRENCY=1)
    assert postgres.connections() == 0
    with ThreadPoolExecutor(5) as pool:
        replies = pool.map(books.get, ["/slow?seconds=4"] * 5)
        wait_for(lambda: postgres.connections(SLEEPING) == 5, 10)
        assert books.metric("db_pool_in_use") == 5
    assert [reply.status for reply in replies] == [200] * 5
    assert (books.metric("db_pool_in_use"), books.metric("db_pool_size")) == (0, 20)
    assert not books.logged("MonkeyPatch")


@pytest.mark.either_framework
def test_the_budget_holds_at_2000_clients_and_a_reload_at_most_doubles_it(books, postgres):
    books.start(WEB_CONCURRENCY=3, DB_MAX_CONNECTIONS=8)

    def most_connections_during(action):
        seen = []
        with ThreadPoolExecutor() as pool:
            work = pool.submit(action)
            wait_for(lambda: seen.append(postgres.connections()) or work.done(), 90)
        return max(seen), work.result()

    def crowd(size):
        return asyncio.run(burst(books.port, ["/slow?seconds=0.2"] * size))

    most, statuses = most_connections_during(lambda: crowd(2000))
    assert most == 8 and set(statuses) == {200, 503}
    assert books.metric("db_unavailable_total", reason="pool") > 0
    assert most_connections_during(lambda: (books.reload(), crowd(60)))[0] <= 16
    wait_for(lambda: postgres.connections() <= 8)
    assert (books.metric("db_pool_waiting"), books.metric("db_pool_in_use")) == (0, 0)


def test_a_full_pool_is_503_while_probes_answer_and_then_recovers(books, postgres):
    books.start(WEB_CONCURRENCY=1, DB_MAX_CONNECTIONS=2, DB_STATEMENT_TIMEOUT="1m")
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(books.get, "/slow?seconds=25") for _ in range(2)]
        wait_for(lambda: postgres.connections(SLEEPING) == 2)
        crowd = pool.submit(asyncio.run, burst(books.port, ["/books"] * 200))
        wait_for(lambda: books.metric("db_pool_waiting") > 0)
        assert books.get("/healthz").status == 200
        reply = books.get("/books")
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert reply.json()["request_id"] == reply.headers["X-Request-ID"]
        assert Counter(crowd.result()) == {503: 200}
        postgres.query(f"SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE {SLEEPING}")
    assert [reply.result().status for reply in held] == [503, 503]
    assert [books.get("/books").status for _ in range(5)] == [200] * 5


@pytest.mark.either_framework
def test_a_slow_statement_is_ended_on_the_server_and_its_connection_kept(books, postgres):
    books.start(WEB_CONCURRENCY=1, DB_STATEMENT_TIMEOUT="500ms")
    assert books.get("/slow?seconds=60").status == 503
    assert (postgres.connections(SLEEPING), postgres.connections()) == (0, 1)
    assert books.metric("db_unavailable_total", reason="statement") == 1
    assert books.get("/books").status == 200
    postgres.query("DROP TABLE reviews")  # a fault in the app is not an outage
    assert books.get("/books").status == 500


@pytest.mark.either_framework
def test_it_works_behind_pgbouncer_and_leaves_no_setting_there(books, postgres, pgbouncer):
    books.start(DATABASE_URL=postgres.url(pgbouncer), DB_STATEMENT_TIMEOUT="2s")

    def write_and_read(_):
        return books.get(books.post("/books", EMMA, JSON).headers["Location"]).status

    with ThreadPoolExecutor(10) as pool:
        assert Counter(pool.map(write_and_read, range(150))) == {200: 150}
    assert postgres.connections() <= 3
    assert books.get("/slow?seconds=60").status == 503
    assert postgres.connections(SLEEPING) == 0
    postgres.down()  # PgBouncer would hold each request for two minutes
    assert [books.get("/books").status for _ in range(2)] == [503] * 2


def test_turns_go_in_order_and_a_newcomer_cannot_jump_the_queue():
    turns, served = BlockingPool("database", 1, inf, is_watched=False), []
    first, *tickets = (turns.ticket() for _ in range(4))
    assert [turns.enter(ticket) for ticket in (first, *tickets)] == [True, False, False, False]
    for leaving, ticket in zip((first, *tickets), tickets, strict=False):
        turns.leave(leaving)
        newcomer = turns.ticket()
        assert not turns.enter(newcomer)
        turns.leave(newcomer)
        served += [ticket] if turns.wait(ticket, 0) else []
    assert served == tickets
