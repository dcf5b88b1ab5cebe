import subprocess
from collections import Counter

import psycopg
import pytest

from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.control.postgres.rows.fill import fill
from headroom_runtime.postgres import local
from tests.runtime.postgres.rows import schemas

ROWS = 2000


def filled(server, schema, rows=ROWS, **counts):
    server.query(schema)
    with server.connect() as database:
        wanted = {table.name: rows for table in catalogue.tables(database)}
        return fill(database, wanted | counts, lambda _: None)


def dump(server, *flags):
    place = ["-h", server.folder, "-p", str(server.port), "-U", "postgres", server.name]
    text = subprocess.check_output([local.binaries() / "pg_dump", *flags, *place], text=True)
    return [line for line in text.splitlines() if "restrict " not in line]  # a random token


@pytest.mark.parametrize("name", schemas.ALL, ids=lambda name: " ".join(name.split())[:70])
def test_every_table_gets_its_rows(empty, name):
    schema, must_hold = schemas.ALL[name]
    found = filled(empty, schema)
    assert (found.unfilled, found.short) == ({}, {})
    assert set(found.rows.values()) == {ROWS}
    assert empty.query(must_hold) == [(True,)]


def test_the_same_inputs_give_the_same_rows(server):
    schema = ";".join(schemas.ALL[name][0] for name in ("of one tenant", "built in", "by range"))
    filled(server.use_new_database(), f"SET TimeZone = 'UTC'; {schema}")
    first = dump(server)
    server.use_new_database().query(f"ALTER DATABASE {server.name} SET TimeZone = 'Asia/Tokyo'")
    filled(server, f"SET TimeZone = 'UTC'; {schema}")
    server.query(f"ALTER DATABASE {server.name} RESET TimeZone")
    assert dump(server) == first


def test_the_rows_look_like_real_ones_and_are_analysed(empty):
    schema = """CREATE TABLE tickets (id serial PRIMARY KEY, title text NOT NULL);
    CREATE TABLE comments (ticket_id int NOT NULL REFERENCES tickets, body text NOT NULL)"""
    filled(empty, schema, comments=20_000)
    counts = empty.query("SELECT ticket_id, count(*) FROM comments GROUP BY 1 ORDER BY 2 DESC")
    busiest = dict(counts[: ROWS // 100])
    assert 3000 < sum(busiest.values()) < 6000 and len(counts) > ROWS * 0.9
    assert max(busiest) - min(busiest) > ROWS / 2
    for column, table, usual in (("title", "tickets", (20, 60)), ("body", "comments", (100, 400))):
        ((length, are_words, distinct),) = empty.query(
            f"SELECT avg(length({column})), bool_and({column} ~ '^[a-z]+( [a-z]+)+$'), "
            f"count(DISTINCT {column})::float / count(*) FROM {table}"
        )
        assert usual[0] < length < usual[1] and are_words and distinct > 0.99
    words = Counter(" ".join(body for (body,) in empty.query("SELECT body FROM comments")).split())
    assert words.most_common(1)[0][0] == "the" and len(words) > 5000
    assert 3 < sum(len(word) * count for word, count in words.items()) / words.total() < 6
    assert empty.query("SELECT count(*) FROM pg_stats WHERE schemaname = 'public'") == [(4,)]
    assert empty.query("INSERT INTO tickets (title) VALUES ('') RETURNING id") == [(ROWS + 1,)]


def test_a_narrow_column_refers_to_the_parents_that_it_has_room_for(empty):
    schema = """CREATE TABLE films (id serial PRIMARY KEY, prequel smallint REFERENCES films);
    CREATE TABLE prices (id numeric PRIMARY KEY);
    CREATE TABLE tags (name text PRIMARY KEY); INSERT INTO tags VALUES ('new'), ('restored');
    CREATE TABLE copies (film smallint NOT NULL REFERENCES films,
        price numeric(3, 2) NOT NULL REFERENCES prices, tag varchar(5) NOT NULL REFERENCES tags)"""
    found = filled(empty, schema, films=40_000)
    assert (found.unfilled, found.short, found.rows["copies"]) == ({}, {}, ROWS)
    assert empty.query("SELECT count(prequel) > 35000, bool_and(prequel < id) FROM films") == [
        (True, True)
    ]
    assert empty.query("SELECT max(film) > 30000 FROM copies") == [(True,)]


def test_a_sequence_that_tables_share_goes_on_after_all_their_rows(empty):
    column = "id bigint PRIMARY KEY DEFAULT nextval('ids')"
    filled(empty, f"CREATE SEQUENCE ids; CREATE TABLE a ({column}); CREATE TABLE b ({column})", b=5)
    assert empty.query("SELECT nextval('ids')") == [(ROWS + 1,)]


GUARDED = """
CREATE TABLE plans (name text PRIMARY KEY); INSERT INTO plans VALUES ('free'), ('paid');
CREATE TABLE users (id serial PRIMARY KEY, plan text NOT NULL REFERENCES plans ON DELETE CASCADE,
    invited_by int REFERENCES users);
CREATE INDEX by_plan ON users (plan) WHERE id > 5; COMMENT ON INDEX by_plan IS 'it''s 100%';
COMMENT ON CONSTRAINT users_plan_fkey ON users IS 'why';
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
CREATE TRIGGER guard BEFORE INSERT OR UPDATE ON users FOR EACH ROW EXECUTE FUNCTION refuse();
ALTER TABLE users ENABLE ALWAYS TRIGGER guard, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE RULE ignored AS ON INSERT TO users DO INSTEAD NOTHING;
CREATE MATERIALIZED VIEW names AS TABLE plans WITH NO DATA
"""


def test_an_owner_can_fill_it_and_the_schema_and_the_rows_that_were_there_stay(empty):
    owner = f"owner_of_{empty.name}"
    empty.query(f"CREATE ROLE {owner}; GRANT ALL ON SCHEMA public TO {owner}")
    with empty.connect() as database:
        database.execute(f"SET ROLE {owner}; {GUARDED}")
        before = dump(empty, "--schema-only")
        found = fill(database, {"plans": ROWS, "users": ROWS}, lambda _: None)
    assert dump(empty, "--schema-only") == before and not found.unfilled
    assert found.rows == {"plans": 2, "users": ROWS}
    assert empty.query("SELECT count(DISTINCT plan) FROM users") == [(2,)]
    assert empty.query("SELECT count(*) FROM names") == [(2,)]
    with empty.connect() as database:
        database.execute(f"SET ROLE {owner}")
        assert not database.execute("TABLE users").rowcount
        assert all(catalogue.has_rows(database, table) for table in catalogue.tables(database))


def test_an_interrupted_fill_changes_nothing(empty):
    def interrupt(progress):
        if progress.startswith("restoring"):
            raise KeyboardInterrupt

    empty.query(GUARDED)
    before = dump(empty, "--schema-only")
    with empty.connect() as database, pytest.raises(KeyboardInterrupt):
        fill(database, {"users": ROWS}, interrupt)
    assert dump(empty, "--schema-only") == before and not empty.query("TABLE users")


def test_what_cannot_be_filled_is_named_with_its_constraint(empty):
    schema = """
    CREATE TABLE signed (id serial PRIMARY KEY, body text NOT NULL, other int NOT NULL,
        CONSTRAINT is_signed CHECK (md5(body) LIKE 'abcdef%'));
    CREATE TABLE needs (signed int NOT NULL REFERENCES signed);
    CREATE TABLE may_have (id serial PRIMARY KEY, signed int REFERENCES signed);
    CREATE TABLE shapes (outline polygon NOT NULL);
    CREATE TABLE undivided (at date) PARTITION BY RANGE (at);
    CREATE TABLE switches (state boolean PRIMARY KEY);
    CREATE TABLE paths (path text PRIMARY KEY,
        above text GENERATED ALWAYS AS (left(path, -1)) STORED REFERENCES paths);
    CREATE TABLE egg (id int PRIMARY KEY, hen int NOT NULL);
    CREATE TABLE hen (id int PRIMARY KEY, egg int NOT NULL REFERENCES egg,
        CHECK (md5(id::text) = ''));
    ALTER TABLE egg ADD FOREIGN KEY (hen) REFERENCES hen"""
    found = filled(empty, schema)
    causes = {
        "signed": "is_signed",
        "needs": "needs_signed_fkey",
        "shapes": "outline",
        "undivided": "no partition",
        "paths": "paths_above_fkey",
        "egg": "egg_hen_fkey",
        "hen": "hen_",
    }
    assert found.unfilled.keys() == causes.keys()
    assert all(cause in found.unfilled[table] for table, cause in causes.items()), found.unfilled
    assert found.rows == dict.fromkeys(causes, 0) | {"may_have": ROWS, "switches": 2}
    assert "switches_pkey" in found.short["switches"]
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        empty.query("INSERT INTO egg VALUES (1, 1)")
