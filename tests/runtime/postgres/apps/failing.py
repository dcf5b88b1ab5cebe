"""Each way in which a request or a job can fail with a secret in its hands.

A secret is SECRET and then its place. None stands in a line of code, which a traceback shows.
"""

import asyncio
import enum
import inspect
import logging
import os
import threading

import httpx2
import psycopg
import pydantic
import sqlalchemy as sa
from opentelemetry import trace
from shop.db import fetch, get_pool

from headroom_runtime.outbound import client

OTHER, CLOSED = os.environ["OTHER_URL"], os.environ["CLOSED_URL"]
ADD = sa.text("INSERT INTO books (title, author) VALUES (:title, NULL)")
RAISE = "DO $$ BEGIN RAISE 'no credit for %', (SELECT title FROM books LIMIT 1); END $$"
Mood = enum.Enum("Mood", "GLAD")
for formatter in (logging.Formatter("own: %(message)s"), None):
    handler = logging.FileHandler("own.log")
    handler.setFormatter(formatter)
    logging.getLogger().addHandler(handler)
loop = None  # FastAPI's, on which its pool runs


class Book(pydantic.BaseModel):
    title: int


def secret(place):
    return f"SECRET{place}"


def run(statement, **values):
    result = fetch(sa.text(statement) if isinstance(statement, str) else statement, values)
    if not inspect.iscoroutine(result):
        return result
    return asyncio.run_coroutine_threadsafe(result, loop).result() if loop else asyncio.run(result)


def own_engine(title):
    options = get_pool().settings.parameters()
    engine = sa.create_engine("postgresql+psycopg://", connect_args=options, poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.execute(ADD, {"title": title})


def own_driver(place):
    with psycopg.connect(**get_pool().settings.parameters()) as connection:
        connection.execute(f"SELECT '{secret(place)}'::int")


def caught(action, handle):
    try:
        action()
    except Exception as error:
        handle(error)


def raise_own(error):
    raise RuntimeError(f"wrapped: {error}") from error


def raise_group(error):
    raise ExceptionGroup("grouped", [error]) from None


def in_thread(place):
    thread = threading.Thread(target=own_engine, args=[secret(place)])
    thread.start()
    thread.join()


def call(place, base=OTHER, get=None):
    url = f"{base}/bot1:{secret(place)}/send?key={secret(place)}"
    with_login = url.replace("://", f"://ada:{secret(place)}@")
    return (get or client().get)(with_login, headers={"X-Key": secret(place)}).raise_for_status()


def with_urls(url):
    return {"text": url, "object": httpx2.URL(url)}


def in_own_span(action):
    with trace.get_tracer("own").start_as_current_span("own"):
        action()


# Each with what the log must still say of it.
FAILURES = {
    "not_null": (lambda p: run(ADD, title=secret(p)), "violates not-null constraint"),
    "duplicate": (lambda _: run("CREATE UNIQUE INDEX ON books (title)"), "books_title_idx"),
    "cast": (lambda p: run("SELECT cast(:a AS text)::int", a=secret(p)), "for type integer"),
    "literal": (
        lambda p: run(f"SELECT '{secret(p)}', $a${secret(p)}$a$, x"),
        "[SQL: SELECT ?, ?, x]",
    ),
    "syntax": (lambda p: run(f"SELECT 1 '{secret(p)}' -- {secret(p)}"), "syntax error at or near"),
    "raised": (lambda _: run(RAISE), "SQLSTATE P0001"),
    "asserted": (lambda p: run(f"DO $$ BEGIN ASSERT false, '{secret(p)}'; END $$"), "P0004"),
    "slow": (lambda p: run(f"SELECT pg_sleep(9), '{secret(p)}'"), "statement timeout"),
    "enum_in": (
        lambda p: run(sa.select(sa.literal(secret(p), sa.Enum(Mood, validate_strings=True)))),
        "LookupError",
    ),
    "enum_out": (
        lambda _: run(sa.text("SELECT title FROM books").columns(title=sa.Enum(Mood))),
        "LookupError",
    ),
    "model": (lambda _: Book(**run("SELECT title FROM books")[0]._asdict()), "int_parsing"),
    "own_engine": (lambda p: own_engine(secret(p)), "violates not-null constraint"),
    "own_driver": (own_driver, "for type integer"),
    "printed": (lambda p: caught(lambda: run(ADD, title=secret(p)), print), "not-null"),
    "logged": (
        lambda p: caught(lambda: own_engine(secret(p)), lambda e: logging.error(f"{e} {e!r}")),
        "not-null",
    ),
    "extra": (lambda p: logging.error("x", extra=with_urls(f"/a?{secret(p)}")), "/a?"),
    "number": (lambda p: int(secret(p)), "invalid literal for int()"),
    "wrapped": (lambda p: caught(lambda: own_engine(secret(p)), raise_own), "wrapped: "),
    "grouped": (lambda p: caught(lambda: own_engine(secret(p)), raise_group), "grouped"),
    "thread": (in_thread, "not-null"),
    "status": (call, "403 Forbidden"),
    "moved": (lambda p: call(p, f"{OTHER}/moved"), "Redirect location"),
    "refused": (lambda p: call(p, CLOSED), "ConnectError"),
    "plain_client": (lambda p: call(p, get=httpx2.get), "403 Forbidden"),
    "header": (lambda p: client().get(OTHER, headers={"A": f"{secret(p)}\n"}), "header value"),
    "span_call": (lambda p: in_own_span(lambda: call(p)), "403 Forbidden"),
    "span_query": (lambda p: in_own_span(lambda: run(ADD, title=secret(p))), "not-null"),
}


def fail(place):
    logging.warning("begin %s", place)
    FAILURES[place][0](place)


def fail_all():
    for place in FAILURES:
        caught(lambda place=place: fail(place), lambda _: logging.exception("it failed"))
    in_own_span(lambda: own_engine(secret("job")))
