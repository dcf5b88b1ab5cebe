"""The database routes, beside the same app on the textbook stack with SQLAlchemy's default pool."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import psycopg

from benchmarks.compare import compare, judge
from benchmarks.stacks import LOAD_CORE, Service, generate, ours, pinned, textbook
from benchmarks.wrk import Workload

ROUTES = [
    Workload("read one", "/books/500", 20, "Book 500"),
    Workload("list", "/books?after=500", 20, "Book 520"),
    Workload("create", "/books", 20, "Emma", '{"title": "Emma", "author": "Jane Austen"}'),
]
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


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    with generate(framework, database="postgres") as service, seeded_database(service) as settings:
        plain = replace(service, app=f"apps.{framework}_textbook:app")
        tuned = replace(service, app=f"apps.{framework}_books:app")
        stacks = {
            "textbook": partial(textbook, plain, settings),
            "ours": partial(ours, tuned, settings),
        }
        got = compare(stacks, ROUTES, runs, seconds)
        got |= compare(stacks, [CROWD, SLOW], 1, 10)  # no ratio rests on these
    ratios = {w.name: got[w, "ours"].rate / got[w, "textbook"].rate for w in ROUTES}
    errors = sum(got[w, "ours"].errors for w in (*ROUTES, CROWD, SLOW))
    share = got[SLOW, "ours"].rate / (BUDGET / 0.1)
    return [
        *(
            judge(f"{name}: {ratio:.2f} times the req/s (at least 1.15)", ratio >= 1.15)
            for name, ratio in ratios.items()
        ),
        judge(f"{errors} errors, 500 clients included (none)", errors == 0),
        judge(f"100 ms query: {share:.0%} of what the budget allows (at least 90%)", share >= 0.9),
    ]
