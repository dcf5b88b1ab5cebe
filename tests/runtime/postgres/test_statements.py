"""What a real server's log says of a load, and the indexes that are proved on it."""

import json
import re
import shutil
import sys
import threading
import time

import psycopg
import pytest
from sqlalchemy import create_engine, text

from benchmarks.data import desk
from headroom_runtime.control.postgres.rows.fill import fill
from headroom_runtime.control.postgres.statements import indexes, log
from headroom_runtime.control.postgres.statements.plans import Replayer
from headroom_runtime.postgres import local
from headroom_runtime.redaction.sql_text import fingerprint
from tests.support.projects import ROOT, run

ROWS = 30_000
MORE = """;
CREATE TABLE "Events" (at date NOT NULL, "Who" int NOT NULL, tags text[]) PARTITION BY RANGE (at);
CREATE TABLE e1 PARTITION OF "Events" FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
CREATE TABLE e2 PARTITION OF "Events" FOR VALUES FROM ('2021-01-01') TO ('2022-01-01')"""
WITH_ONE_TICKET = """
SELECT customer_id FROM tickets GROUP BY 1 HAVING count(*) = 1 ORDER BY 1 LIMIT 5"""
CASES = desk.CASES | {
    "partitioned": desk.Case(
        'SELECT at FROM "Events" e WHERE "Who" = :n % 1000',
        "Events",
        r'^CREATE INDEX ON "Events" \("Who"\);$',
    ),
    "array": desk.Case(
        """SELECT at FROM "Events" WHERE tags @> ARRAY['x' || :n]""", "Events", r"gin \(tags\)"
    ),
    "prefix": desk.Case(
        "SELECT id FROM customers WHERE email LIKE 'zen' || :n || '%'",
        "customers",
        r"\(email text_pattern_ops\)",
    ),
    "a page by key": desk.Case(
        "SELECT id FROM comments WHERE ticket_id = :n AND id > 0 ORDER BY id LIMIT 2",
        "comments",
        r"\(ticket_id, id\);$",
    ),
    "two tables": desk.Case(
        "SELECT c.id FROM tickets t JOIN comments c ON c.ticket_id = t.id "
        "WHERE t.number = :n % 1000",
        "",
        r"(?=.*tickets \(number\))(?=.*comments \(ticket_id\))",
    ),
    "an update": desk.Case(
        "UPDATE tickets SET title = '' WHERE number = :n % 1000", "tickets", r"\(number\)"
    ),
    "most of the rows": desk.Case(
        "SELECT * FROM comments WHERE ticket_id > :n % 9", "comments", None
    ),
    "a sorted offset": desk.Case(
        "SELECT * FROM tickets ORDER BY created_at OFFSET 25000 + :n % 9 LIMIT 5", "tickets", None
    ),
}


class Copy:
    def __init__(self, server):
        self.file = server.data / log.FILE
        self.url = server.start(**log.SETTINGS, fsync="off")

    def connect(self, **options):
        return psycopg.connect(self.url, autocommit=True, **options)

    def ask(self, since, *flags):
        module = "headroom_runtime.control.postgres.statements"
        command = [sys.executable, "-m", module, self.url, self.file, since, time.time(), *flags]
        return json.loads(run(command, ROOT).stdout)

    def send(self, sql):
        """Gives the time at which it began. Each is logged, however quick."""
        engine = create_engine(self.url)
        with engine.connect() as connection:
            values = connection.exec_driver_sql(WITH_ONE_TICKET).scalars().all()
            time.sleep(0.01)  # the log's times are in milliseconds
            since = time.time()
            connection.exec_driver_sql("SET log_statement_sample_rate = 1")
            for n in values:
                connection.execute(text(sql), {"n": n})
        engine.dispose()
        return since


@pytest.fixture(scope="module")
def copy():
    server = local.Server(local.private_folder("/tmp"))
    server.create("--no-sync")
    copy = Copy(server)
    with copy.connect() as database:
        database.execute(desk.SCHEMA + MORE)
        fill(database, dict.fromkeys(("customers", "tickets", "comments", "Events"), ROWS), str)
    yield copy
    server.stop("immediate")
    shutil.rmtree(server.folder)


@pytest.mark.parametrize("name", CASES)
def test_the_table_is_named_and_the_right_index_is_proved_or_none(copy, name):
    case = CASES[name]
    since = copy.send(case.sql.replace("300000", "20000"))
    (found,) = (each for each in copy.ask(since)["statements"] if each.get("rows_read", 0) > 1000)
    assert found["table"] == (case.table or found["table"]) and found["table_rows"] == ROWS
    assert found["most_rows"][found["table"]] > 10_000
    assert found["skips_rows"] == ("offset" in name)
    assert not re.search(r"'|(?<![$\w])\d", found["text"])

    with copy.connect() as database:
        before = database.execute("SELECT count(*) FROM pg_class").fetchall()
        examples = log.read(copy.file, since, time.time())[found["fingerprint"]].examples
        proof = indexes.prove(Replayer(database), examples, keep=False)
        assert database.execute("SELECT count(*) FROM pg_class").fetchall() == before
        if not case.index:
            assert proof is None
            return
        assert re.search(case.index, proof.sql), proof.sql
        with database.transaction(force_rollback=True):
            database.execute(proof.sql.replace(" CONCURRENTLY", ""))


def test_the_statement_that_waited_costs_next_to_nothing_and_a_replay_stores_nothing(copy):
    holder = "UPDATE customers SET name = name || pg_sleep(0.05)::text || '!' WHERE id = 1"
    waiter = "UPDATE customers SET email = email WHERE id = 1"
    since = time.time()
    with copy.connect() as one, copy.connect() as other:
        with one.transaction():
            one.execute(holder)
            (waiting := threading.Thread(target=other.execute, args=[waiter])).start()
            while not one.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount:
                time.sleep(0.01)
            time.sleep(0.3)
        waiting.join()
        found = {each["fingerprint"]: each for each in copy.ask(since)["statements"]}
        ((name,),) = one.execute("SELECT name FROM customers WHERE id = 1")
    assert found[fingerprint(holder)]["alone_ms"] >= 50 > found[fingerprint(waiter)]["alone_ms"]
    assert name.count("!") == 1


def test_a_cancelled_statement_is_replayed_with_its_values_as_text(copy):
    sql = "SELECT id, pg_sleep(0.1) FROM customers WHERE name = %s OR id = 1 /* $1 */"
    since = time.time()
    cancelled = pytest.raises(psycopg.errors.QueryCanceled)
    with copy.connect(options="-c statement_timeout=50") as database, cancelled:
        database.execute(sql, ["it's $1,\n'); DROP TABLE customers; --"])
    (found,) = (s for s in copy.ask(since)["statements"] if s["fingerprint"] == fingerprint(sql))
    assert found["alone_ms"] >= 100 and "DROP" not in found["text"]


@pytest.mark.parametrize(
    "sent",
    [
        "SELECT a FROM t WHERE b = $1 AND c = ANY($2) AND d IN ($3, $4) AND e LIKE '%x' || $5",
        "select a from t where b = '2020-01-01'::date and c = ANY(ARRAY[1,2]) and d IN (-1, NULL)"
        " and e LIKE '%x' || E'it\\'s'",
    ],
)
def test_a_statement_has_one_fingerprint_in_the_app_and_in_the_log(sent):
    written = "SELECT a FROM t WHERE b = %(b)s AND c = ANY(%s) AND d IN %s AND e LIKE '%%x' || %s"
    assert fingerprint(written) == fingerprint(sent) != fingerprint(sent.replace("b =", "b >"))
