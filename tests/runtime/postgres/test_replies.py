"""What the clients of a real service are told about their rows and their writes."""

from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead
from urllib.parse import urlencode

import pytest

from tests.support.projects import run
from tests.support.serving import wait_for

ADD = "INSERT INTO books (title, author) VALUES ('{}', '')"
GZIP = {"Accept-Encoding": "gzip"}
ENDED = "SELECT pg_terminate_backend(pg_backend_pid())"


def get(service, path, *statements):
    return service.get(f"{path}?{urlencode({'sql': statements}, doseq=True)}", GZIP)


@pytest.mark.threads
def test_no_client_gets_a_childs_row_and_no_stored_write_invites_a_retry(
    sql_service, postgres, relay
):
    service = sql_service.start(WEB_CONCURRENCY=1, DATABASE_URL=postgres.url(relay.port))
    with ThreadPoolExecutor(4) as pool:
        assert service.get("/echo/0").json() == [0]
        forks = [pool.submit(service.get, "/fork") for _ in range(2)]
        replies = pool.map(service.get, [f"/echo/{number}" for number in range(100)])
        assert [reply.json() for reply in replies] == [[number] for number in range(100)]
        assert [fork.result().json() for fork in forks] == [[0]] * 2
    assert service.metric("db_pool_in_use") == 0

    for way, relay.is_silent in [("fetch", True), ("transaction", False)]:
        assert service.get("/echo/0").status == 200
        relay.cut_at = b"COMMIT"
        reply = get(service, f"/sql/{way}", ADD.format(way))
        assert (reply.status, reply.headers["Retry-After"]) == (500, None)
        assert "unknown whether the change was stored" in reply.json()["detail"]
    reply = get(service, "/sql/fetch", ADD.format("first of two"), ENDED)
    assert (reply.status, reply.headers["Retry-After"]) == (500, None)
    reply = get(service, "/sql/transaction", ADD.format("rolled back"), ENDED)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    stored = postgres.query("SELECT title FROM books ORDER BY id")
    assert stored == [("fetch",), ("transaction",), ("first of two",)]
    assert service.metric("db_unavailable_total", reason="unknown") == 2


def test_nor_does_a_jobs_pool_of_processes_mix_up_rows(sql_service, framework):
    job = [sql_service.program.with_name("job"), f"{framework}_sql:in_parallel"]
    assert "finished" in run(job, sql_service.folder, **sql_service.environ).stdout


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_reply_waits_for_the_commit_of_a_dependency(sql_service, postgres, relay):
    postgres.query("ALTER TABLE books ADD UNIQUE (title) DEFERRABLE INITIALLY DEFERRED")
    service = sql_service.start(WEB_CONCURRENCY=1, DATABASE_URL=postgres.url(relay.port))
    for mount in ("", "/guarded"):
        for kind in ("small", "empty", "large", "stream"):
            path = f"{mount}/depending/{kind}"
            assert get(service, path, ADD.format(path)).status in (200, 204)
            assert postgres.query(f"SELECT count(*) FROM books WHERE title = '{path}'") == [(1,)]
            if kind == "stream":
                with pytest.raises(IncompleteRead):
                    get(service, path, ADD.format(path))
            else:
                assert get(service, path, ADD.format(path)).status == 500
    relay.cut_at = b"COMMIT"
    reply = get(service, "/depending/small", ADD.format("unknown"))
    assert reply.status == 500 and "unknown whether" in reply.json()["detail"]


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_request_that_has_stored_is_not_told_to_retry(sql_service):
    service = sql_service.start(WEB_CONCURRENCY=1, APP_THREADS=1)
    slow = "INSERT INTO books (title, author) SELECT 'slow', pg_sleep(1)"
    assert service.post(f"/together?{urlencode({'sql': [slow, ENDED]}, True)}", b"").status == 500
    with ThreadPoolExecutor() as pool:
        holder = pool.submit(service.get, "/on-a-thread?sql=SELECT&until=released")
        try:
            wait_for(lambda: get(service, "/on-a-thread", "SELECT").status == 503)
            reply = get(service, "/on-a-thread", ADD.format("stored"))
        finally:
            (service.folder / "released").touch()
    assert (holder.result().status, reply.status, reply.headers["Retry-After"]) == (200, 500, None)
