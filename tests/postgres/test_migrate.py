from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.projects import run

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
    empty.query("COMMENT ON TABLE alembic_version IS NULL")  # as the release left it
    assert migrate(empty.url()).returncode == 0
    assert empty.query("SELECT * FROM alembic_version") == [("0002",)]
