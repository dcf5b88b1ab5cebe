"""The database routes, beside the last release, the textbook stack and bare asyncpg."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import median
from urllib.request import urlopen

import psycopg

from benchmarks.compare import Turns, compare, judge
from benchmarks.stacks import (
    LOAD_CORE,
    RELEASE,
    ROOT,
    Service,
    Stack,
    free_port,
    generate,
    once_idle,
    ours,
    pinned,
    released_template,
    running,
    textbook,
)
from benchmarks.wrk import Workload

ROUTES = [
    Workload("read one", "/books/500", 20, "Book 500"),
    Workload("list", "/books?after=500", 20, "Book 520"),
    Workload("create", "/books", 20, "Emma", '{"title": "Emma", "author": "Jane Austen"}'),
]
LEAST_RATIO = 0.97
CROWD = Workload("500 clients", "/books/500", 500, "Book 500")
SLOW = Workload("100 ms query", "/slow?seconds=0.1", 60)
BUDGET = 20
SEED = """
INSERT INTO books (title, author) SELECT 'Book ' || n, 'An Author' FROM generate_series(1, 1000) n;
INSERT INTO reviews (book_id, rating, text) SELECT id, 4, 'Good' FROM books, generate_series(1, 3);
ANALYZE
"""


@contextmanager
def seeded_database(service: Service) -> Iterator[dict[str, str]]:
    """The generated project's own local PostgreSQL, on the load's core."""
    command = [".venv/bin/python", "-m", "headroom_runtime.postgres", "--scratch", "--migrate"]
    command += ["sh", "-c", "printenv DATABASE_URL; cat"]
    with subprocess.Popen(
        pinned(LOAD_CORE, "env", "-u", "DATABASE_URL", *command),
        cwd=service.root,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as holder:
        url = next(line.strip() for line in holder.stdout or () if line.startswith("postgresql:"))
        with psycopg.connect(url) as connection:
            connection.execute(SEED)
        yield {"DATABASE_URL": url, "DB_MAX_CONNECTIONS": str(BUDGET)}


@contextmanager
def bare_asyncpg(settings: Mapping[str, str]) -> Iterator[Stack]:
    """The shoot-out's FastAPI app with hand-written SQL: one uvicorn, no nginx and no log."""
    with generate("fastapi") as service:
        install = ["uv", "pip", "install", "--quiet", "--python=.venv", "asyncpg"]
        subprocess.run(install, cwd=service.root, check=True)
        command = [".venv/bin/uvicorn", "benchmarks.shootout.apps.fastapi_async_books:app"]
        command += [f"--port={(port := free_port())}", "--no-access-log"]
        environ = {**settings, "PYTHONPATH": str(ROOT), "POOL_SIZE": str(BUDGET)}
        with running(service.root, command, environ) as server:
            yield once_idle(Stack(f"http://127.0.0.1:{port}", [server]))


def replies(service: Service, settings: Mapping[str, str]) -> list[bytes]:
    with ours(service, settings) as stack:
        return [urlopen(stack.url + route.path).read() for route in ROUTES if not route.post]


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    with (
        released_template() as template,
        generate(framework, database="postgres") as new,
        generate(framework, template, database="postgres") as old,
        seeded_database(new) as settings,
    ):
        plain = replace(old, app=f"apps.{framework}_textbook:app")
        new, old = (replace(s, app=f"apps.{framework}_books:app") for s in (new, old))
        met = [judge("the same replies", replies(new, settings) == replies(old, settings))]
        # In two groups, as all four would need more connections than PostgreSQL allows.
        own = {"ours": new, RELEASE: old}
        stacks = {name: partial(ours, service, settings) for name, service in own.items()}
        rivals = {
            "textbook": partial(textbook, plain, settings),
            "asyncpg": partial(bare_asyncpg, settings),
        }
        turns = Turns.take(stacks, ROUTES, runs, seconds)
        others = Turns.take({"ours": stacks["ours"], **rivals}, ROUTES, runs, seconds)
        got = compare({"ours": stacks["ours"]}, [CROWD, SLOW], 1, 10)  # no ratio rests on these
    for route in ROUTES:
        rate = median(result.rate for result in turns[route, "ours"])
        beside = (f"{others.ratio(route, 'ours', rival)} times {rival}" for rival in rivals)
        print(f"  {route.name}: {rate:,.0f} req/s, {', '.join(beside)}")
        ratio = turns.ratio(route, "ours", RELEASE)
        claim = f"{ratio} times the req/s of {RELEASE} (at least {LEAST_RATIO})"
        met.append(judge(claim, ratio.median >= LEAST_RATIO))
    errors = turns.errors() + others.errors() + sum(each.errors for each in got.values())
    share = got[SLOW, "ours"].rate / (BUDGET / 0.1)
    return [
        *met,
        judge(f"{errors} errors, 500 clients included (none)", errors == 0),
        judge(f"100 ms query: {share:.0%} of what the budget allows (at least 90%)", share >= 0.9),
    ]
