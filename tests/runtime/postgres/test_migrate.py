import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cruft import change
from tests.support.projects import ENVIRON, run
from tests.support.serving import wait_for

pytestmark = pytest.mark.parametrize("framework", ["flask"], indirect=True)

SECOND = """
from alembic import op

revision, down_revision = "0002", "0001"

def upgrade():
    op.execute("INSERT INTO books (title, author) SELECT 'once', '' FROM pg_sleep(2)")
    with op.get_context().autocommit_block():
        op.execute("CREATE INDEX CONCURRENTLY by_title ON books (title)")
"""


@pytest.fixture
def migrate(project, serve):
    (serve.folder / "migrations/versions/0002.py").write_text(SECOND)
    return lambda url: run([project / ".venv/bin/migrate"], serve.folder, False, DATABASE_URL=url)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.either_framework
def test_five_at_once_apply_each_migration_once(migrate, empty, pgbouncer, pooled):
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(migrate, [empty.url(pooled and pgbouncer)] * 5))
    output = "".join(result.stdout for result in results)
    assert [result.returncode for result in results] == [0] * 5, output
    assert output.count("Running upgrade") == 2
    assert empty.query("SELECT title FROM books") == [("once",)]
    assert empty.query("SELECT * FROM pg_locks WHERE locktype = 'advisory'") == []


def test_it_gives_up_on_a_locked_table_and_changes_nothing(migrate, postgres):
    with postgres.connect() as other, other.transaction():
        other.execute("LOCK books")
        result = migrate(postgres.url())
    assert result.returncode == 1 and "lock timeout" in result.stdout
    assert postgres.query("SELECT * FROM alembic_version") == [("0001",)]


def test_it_says_what_is_wrong_without_the_password(migrate, empty):
    for url, status, cause in [
        ("", 2, "DATABASE_URL is not set"),
        (empty.url().replace("100%", "99%"), 1, "password authentication failed"),
    ]:
        result = migrate(url)
        assert result.returncode == status and cause in result.stdout
        assert "s3cr3t" not in result.stdout and "Traceback" not in result.stdout


def test_older_code_leaves_a_newer_database_alone_but_another_history_is_refused(
    migrate, empty, serve
):
    versions = serve.folder / "migrations/versions"
    quick = SECOND.replace("pg_sleep(2)", "pg_sleep(0)")
    (versions / "0002.py").write_text(quick)
    assert migrate(empty.url()).returncode == 0

    (versions / "0002.py").unlink()
    result = migrate(empty.url())
    assert result.returncode == 0 and "ahead of this code, at 0002" in result.stdout

    (versions / "other.py").write_text(quick.replace('"0002"', '"other"'))
    result = migrate(empty.url())
    assert result.returncode == 1 and "is at 0002" in result.stdout
    assert "lacks this code's other" in result.stdout

    (versions / "other.py").unlink()
    for stale in ("NULL", "'Applied revisions: 0001'", "'Applied revisions: 0003 0002 0001'"):
        empty.query(f"COMMENT ON TABLE alembic_version IS {stale}")
        result = migrate(empty.url())
        assert result.returncode == 1 and "nothing shows that it has" in result.stdout
    assert empty.query("SELECT * FROM alembic_version") == [("0002",)]


def write_second(serve, *lines):
    head = SECOND.partition("    op.execute")[0]
    body = "".join(f"    {line}\n" for line in lines)
    (serve.folder / "migrations/versions/0002.py").write_text(head + body)


@pytest.mark.parametrize("where", ["transaction", "pooled", "autocommit"])
def test_its_statement_and_its_locks_end_when_it_is_killed(
    project, serve, postgres, pgbouncer, where
):
    slow = "op.execute('DO $$ BEGIN LOCK books; PERFORM pg_sleep(200); END $$')"
    outside = "with op.get_context().autocommit_block(): " if where == "autocommit" else ""
    write_second(serve, outside + slow)
    environ = ENVIRON | {"DATABASE_URL": postgres.url(where == "pooled" and pgbouncer)}
    with subprocess.Popen(
        [project / ".venv/bin/migrate"], cwd=serve.folder, env=environ
    ) as process:
        try:
            wait_for(lambda: postgres.connections("wait_event = 'PgSleep'"))
        finally:
            process.kill()
    wait_for(lambda: not postgres.connections("wait_event = 'PgSleep'"))
    assert postgres.query("SELECT count(*) FROM books") == [(0,)]


def test_an_index_that_was_left_half_built_is_not_taken_for_done(migrate, serve, postgres):
    postgres.query("INSERT INTO books (title, author) VALUES ('s3cr3t', 'A'), ('s3cr3t', 'B')")
    index = "CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS by_title ON books (title)"
    write_second(serve, f"with op.get_context().autocommit_block(): op.execute({index!r})")
    result = migrate(postgres.url())
    assert result.returncode == 1 and "could not create unique index" in result.stdout
    assert "s3cr3t" not in result.stdout

    postgres.query("DELETE FROM books WHERE author = 'B'")
    result = migrate(postgres.url())
    assert result.returncode == 1 and "DROP INDEX CONCURRENTLY by_title" in result.stdout
    postgres.query("DROP INDEX CONCURRENTLY by_title")
    assert migrate(postgres.url()).returncode == 0


def test_migrations_that_were_never_committed_are_a_failure(migrate, serve, empty):
    write_second(serve, "pass")
    own_statement = r"\g<0>        connection.exec_driver_sql('SET search_path = public')\n"
    change(serve.folder / "migrations/env.py", "as connection:\n", own_statement)
    result = migrate(empty.url())
    assert result.returncode == 1 and "were not committed" in result.stdout
    assert empty.query("SELECT to_regclass('books')") == [(None,)]
