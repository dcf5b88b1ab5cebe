import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException

import psutil
import pytest

from benchmarks.stacks import free_port
from tests.support.projects import run
from tests.support.serving import wait_for


def statuses(serve, count, path="/books"):
    with ThreadPoolExecutor(10) as pool:
        return {reply.status for reply in pool.map(serve.get, [path] * count)}


def probes(serve):
    return [serve.get(path).status for path in ("/healthz", "/readyz", "/")]


@contextmanager
def frozen(postgres):
    processes = postgres.processes()
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # the test's own last connection
            process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@pytest.mark.either_framework
def test_it_starts_without_the_database_and_outlasts_its_restarts(books, postgres):
    postgres.down()
    books.start()
    assert statuses(books, 20) == {503} and probes(books) == [200] * 3
    assert wait_for(lambda: books.logged("Connection refused"))[0]["request_id"]
    master, victim, _ = books.family("gunicorn")
    victim.kill()
    wait_for(lambda: len(set(books.family("gunicorn")) - {victim}) == 3)
    family = set(books.family("gunicorn"))
    assert master in family

    postgres.up()
    for mode in ("fast", "immediate"):
        assert statuses(books, 20, "/slow?seconds=0.05") == {200}  # fills the pools
        postgres.down(mode)
        postgres.up()
        assert statuses(books, 50) == {200}
    postgres.query(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'"
    )
    assert statuses(books, 50) == {200}
    assert set(books.family("gunicorn")) == family
    assert not books.logged("Traceback")


@pytest.mark.either_framework
def test_a_frozen_server_is_503_for_running_idle_and_new_connections(books, postgres):
    books.start(WEB_CONCURRENCY=1, DB_STATEMENT_TIMEOUT="3s")
    family = books.family("gunicorn")
    assert statuses(books, 4, "/slow?seconds=0.2") == {200}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(books.get, "/slow?seconds=2.5")
        wait_for(lambda: postgres.connections("wait_event = 'PgSleep'"))
        with frozen(postgres):
            assert statuses(books, 2) == statuses(books, 10) == {503}
            assert running.result().status == 503
            assert probes(books) == [200] * 3
    assert statuses(books, 20) == {200}
    assert books.family("gunicorn") == family
    assert not books.logged("Traceback")


@pytest.mark.either_framework
def test_a_wrong_password_is_503_and_is_not_logged(books, postgres):
    books.start(WEB_CONCURRENCY=1, DATABASE_URL=postgres.url().replace("100%", "99%"))
    reply = books.get("/books")
    assert reply.status == 503 and b"127.0.0.1" not in reply.body
    assert wait_for(lambda: books.logged("password authentication failed"))


@pytest.mark.either_framework
def test_every_write_answered_with_success_outlives_killed_workers(books, postgres):
    books.start()
    numbers, answered, stop = itertools.count(), [], threading.Event()

    def write():
        while not stop.wait(0.01):
            book = {"title": str(next(numbers)), "author": "A"}
            with suppress(HTTPException, ConnectionError):  # killed in the middle of its reply
                reply = books.post("/books", json.dumps(book), {"Content-Type": "application/json"})
                if reply.status == 201:
                    answered.append((reply.json()["id"], book["title"]))

    with ThreadPoolExecutor(8) as pool:
        writers = [pool.submit(write) for _ in range(8)]
        try:
            for round_number in range(3):
                goal = len(answered) + 100
                wait_for(lambda goal=goal: len(answered) > goal)
                # One that is killed while it starts looks like an app that cannot start.
                wait_for(lambda: len(list(books.temp.glob("*/live/pid*.sock"))) == 2)
                for worker in books.family("gunicorn")[1:] * (round_number < 2):
                    worker.kill()
        finally:
            stop.set()
    assert [writer.result() for writer in writers] == [None] * 8
    stored = postgres.query("SELECT id, title FROM books")
    assert set(answered) <= set(stored)
    assert len({title for _, title in stored}) == len(stored)


@pytest.mark.either_framework
def test_a_commit_that_fails_is_not_answered_with_success(books, postgres):
    postgres.query("ALTER TABLE books ADD UNIQUE (title) DEFERRABLE INITIALLY DEFERRED")
    books.start(WEB_CONCURRENCY=1)
    request = ("/books", '{"title": "A", "author": "B"}', {"Content-Type": "application/json"})
    assert [books.post(*request).status for _ in range(2)] == [201, 500]


SCRIPT = {
    "flask": "from werkzeug.exceptions import ServiceUnavailable as Old\ncall = fetch",
    "fastapi": "from fastapi import HTTPException as Old\ncall = lambda s: asyncio.run(fetch(s))",
}


def test_a_script_can_catch_an_outage_by_its_own_name_or_the_frameworks(project, framework):
    script = f"""
import asyncio
from sqlalchemy import text
from shop.db import DatabaseUnavailable, fetch
{SCRIPT[framework]}
try:
    call(text("SELECT 1"))
except DatabaseUnavailable as error:
    print("caught", isinstance(error, Old), error.__cause__)
"""
    url = f"postgres://app@127.0.0.1:{free_port()}/shop"
    output = run([".venv/bin/python", "-c", script], project, DATABASE_URL=url).stdout
    assert "Connection refused" in output.partition("caught True")[2]
