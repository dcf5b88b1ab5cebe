"""A help desk, added to a generated service. Each of its planted routes lacks an index."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCHEMA = """
CREATE TABLE customers (id bigserial PRIMARY KEY, email varchar(254) NOT NULL, name text NOT NULL);
CREATE TABLE tickets (id bigserial PRIMARY KEY, customer_id bigint NOT NULL REFERENCES customers,
    year int NOT NULL, number int NOT NULL, status text NOT NULL, title text NOT NULL,
    data jsonb NOT NULL, created_at timestamptz NOT NULL);
CREATE INDEX tickets_customer_id_idx ON tickets (customer_id);
CREATE TABLE comments (id bigserial PRIMARY KEY, body text NOT NULL,
    ticket_id bigint NOT NULL REFERENCES tickets ON DELETE CASCADE)
"""
MIGRATION = """
from alembic import op

revision, down_revision = "{number:04}", "{before:04}"

def upgrade():
    op.execute({statements!r})
"""
ROUTE = """

@routes.get("/{name}/{parameter}")
{define} {name}(n: int) -> dict[str, int]:
    return {{"rows": len({wait}fetch(text({sql!r}), {{"n": n}}))}}
"""
LOCUSTFILE = """
import random
from locust import FastHttpUser, task

class Agent(FastHttpUser):
    @task(2)
    def healthy(self):
        self.client.get(f"/books/{{random.randint(1, {rows})}}", name="/books/{{id}}")

    @task
    def planted(self):
        self.client.get(f"/{name}/{{random.randint(1, {rows})}}", name="/{name}/{{n}}")
"""


@dataclass(frozen=True)
class Case:
    sql: str
    table: str
    index: str | None  # a regular expression for the right one, if any helps


CASES = {
    "filter": Case(
        "SELECT id, body FROM comments WHERE ticket_id = :n ORDER BY id LIMIT 50",
        "comments",
        r"ON comments \(ticket_id(, id)?\)",
    ),
    "join": Case(
        "SELECT t.title, c.body FROM tickets t JOIN comments c ON c.ticket_id = t.id "
        "WHERE t.customer_id = :n",
        "comments",
        r"ON comments \(ticket_id\)",
    ),
    "sort": Case(
        "SELECT id, title FROM tickets ORDER BY created_at DESC LIMIT 10 + :n % 10",
        "tickets",
        r"ON tickets \(created_at( DESC)?\)",
    ),
    "composite": Case(
        "SELECT id FROM tickets WHERE year = 1970 + :n % 50 AND number = :n % 1000",
        "tickets",
        r"ON tickets \((year, number|number, year)\)",
    ),
    "lower": Case(
        "SELECT id FROM customers WHERE lower(email) = lower('The' || :n || '@example.com')",
        "customers",
        r"ON customers \(lower\(email\)\)",
    ),
    "json": Case(
        "SELECT id FROM tickets WHERE data ->> 'sku' = CAST(:n AS text)",
        "tickets",
        r"ON tickets \(\(data ->> 'sku'\)\)",
    ),
    "search": Case(
        "SELECT id FROM tickets WHERE to_tsvector('english', title) @@ "
        "plainto_tsquery('english', 'printer ' || :n) LIMIT 20",
        "tickets",
        r"ON tickets USING gin \(to_tsvector\('english', title\)\)",
    ),
    "offset": Case(
        "SELECT id, body FROM comments ORDER BY id OFFSET 300000 + :n LIMIT 20", "comments", None
    ),
    # Beyond the usual eight.
    "contains": Case(
        "SELECT id FROM tickets WHERE title ILIKE '%printer ' || :n || '%' LIMIT 20",
        "tickets",
        r"pg_trgm; .* ON tickets USING gin \(title gin_trgm_ops\)",
    ),
    "either": Case(
        "SELECT id FROM customers WHERE email = :n || '@a.test' OR name = 'Ann ' || :n",
        "customers",
        r"ON customers \(email\); .* ON customers \(name\)",
    ),
    "cascade": Case("DELETE FROM tickets WHERE id = :n", "comments", r"ON comments \(ticket_id\)"),
    "report": Case(
        "SELECT status, count(*), max(title) FROM tickets WHERE number > :n % 10 GROUP BY status",
        "tickets",
        None,
    ),
}


def add_migration(root: Path, number: int, statements: str) -> Path:
    path = root / f"migrations/versions/{number:04}_planted.py"
    path.write_text(MIGRATION.format(number=number, before=number - 1, statements=statements))
    return path


def add_route(root: Path, framework: str, name: str, sql: str) -> None:
    words = {"define": "def", "wait": "", "parameter": "<int:n>"}
    if framework == "fastapi":
        words = {"define": "async def", "wait": "await ", "parameter": "{n}"}
    imports = "\nfrom sqlalchemy import text\nfrom ..db import fetch\n"
    with next(root.glob("src/*/routes/example.py")).open("a") as routes:
        routes.write(imports + ROUTE.format(name=name, sql=sql, **words))


def aim_at(root: Path, name: str, rows: int) -> None:
    (root / "loadtest/locustfile.py").write_text(LOCUSTFILE.format(name=name, rows=rows))


def make(root: Path, *words: str, flags: str = "") -> tuple[Any, str, float]:
    """The result, all that was printed, and the seconds that it took."""
    environ = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "MAKEFLAGS")}
    (saved := root.parent / "result.json").unlink(missing_ok=True)
    command, began = ["make", *words, f"ARGS=--json {saved} {flags}"], time.monotonic()
    output = subprocess.run(
        command, cwd=root, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    if not saved.exists():
        raise ChildProcessError(output)
    return json.loads(saved.read_text()), output, time.monotonic() - began
