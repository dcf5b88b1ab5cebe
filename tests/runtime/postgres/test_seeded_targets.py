"""The make targets on seeded rows, in a real project."""

import json
import os
import re
import shutil
import signal
import subprocess
import tomllib
from pathlib import Path

import psutil
import pytest

from benchmarks.data import desk
from headroom_runtime.postgres import local
from tests.support.drills import Command
from tests.support.files import write
from tests.support.load_tool import HEADROOM
from tests.support.projects import commit, generate_uncompiled, run

# Stands in for the load tool. It prints what that would be told, and what each database holds.
REPORTER = """
import json, os, sys, time, psycopg
sides = json.load(open(os.environ["HEADROOM_DATABASES"]))
for side in sides:
    side["cpus"] = sorted(os.sched_getaffinity(side["pid"]))
    side["is_nicer"] = os.getpriority(os.PRIO_PROCESS, side["pid"]) > os.nice(0)
    if "inspector" in side:
        with psycopg.connect(side["inspector"][3]) as database:
            titles = database.execute("SELECT md5(string_agg(title, '')) FROM books")
            side["books"] = titles.fetchone()
            side["helpers"] = database.execute("SHOW max_parallel_workers_per_gather").fetchone()
            session = f"/proc/{database.info.backend_pid}/autogroup"
            while side["is_nicer"] and os.path.exists(session) and "nice 0" in open(session).read():
                time.sleep(0.05)  # the test times out unless this session is lowered too
assert "inspector" not in side or os.environ["DATABASE_URL"] == side["inspector"][3]
print("SIDES", json.dumps(sides), flush=True)
time.sleep(float(os.environ.get("LINGER", 0)))
"""
WITH_REPORTER = ["--old-file=install-loadtest", "HEADROOM=.venv/bin/python reporter.py"]
QUICK = "--duration 4s --warmup 1s"
FUNCTION = """
from sqlalchemy import insert
from .db import transaction
from .models import Book

def fill():
    with transaction() as session:
        session.execute(insert(Book), [{"title": "Emma", "author": "Jane Austen"}] * 3)
"""


@pytest.fixture
def shop(tmp_path):
    """Its copies go to a folder of their own."""
    project = generate_uncompiled(tmp_path, database="postgres")
    write(project, {"reporter.py": REPORTER, ".env": "WEB_CONCURRENCY=1\n"})
    run(["make", "install"], project)
    copies = local.private_folder("/tmp")
    (project / "make/test.mk").write_text(f"export TMPDIR := {copies}\n")
    (project / "copies").symlink_to(copies)
    yield project
    shutil.rmtree(copies)
    if (project / ".postgres/server").is_symlink():
        shutil.rmtree((project / ".postgres/server").resolve())


def sides(project, *words, **environ):
    output = run(["make", *WITH_REPORTER, *words], project, **environ).stdout
    return *json.loads(output.partition("SIDES")[2].splitlines()[0]), output


def loaded(project, *words, flags):
    make = ["make", "-C", project, "--old-file=install-loadtest", f"HEADROOM={HEADROOM}", *words]
    return Command(project.parent, *make, f"ARGS={flags} --json ../result.json").finish()


def name_migrate(project, command):
    file, heading = project / "pyproject.toml", "[tool.headroom]\n"
    file.write_text(file.read_text().replace(heading, f'{heading}migrate = "{command}"\n'))


def copies(project):
    return list(project.glob("copies/headroom-copy-*"))


def test_rows_are_cached_until_their_inputs_change_and_no_copy_is_left(shop):
    first, output = sides(shop, "capacity", "APP_CPUS=1", "ROWS=500")
    assert first["rows"] == {"books": 500, "reviews": 500} and "Seeding: " in output
    assert first["cpus"] == sorted(os.sched_getaffinity(0))[:-1] and not copies(shop)
    assert first["is_nicer"]  # or a slow query would starve the load, and no verdict could come
    assert int(first["helpers"][0]) < len(first["cpus"])  # and so would its parallel workers

    killed = Command(shop, "setsid", "make", *WITH_REPORTER, "capacity", "ROWS=500", LINGER="99")
    killed.until("SIDES")
    started = psutil.Process(killed.process.pid).children(recursive=True)
    for process in started:
        process.send_signal(signal.SIGKILL)
    assert "Seeding" not in killed.finish().out and len(copies(shop)) == 1

    write(shop, {"src/shop/seed.py": FUNCTION, "loadtest/data.toml": 'function = "shop.seed:fill"'})
    assert sides(shop, "capacity", "ROWS=500")[0]["rows"] == {"books": 3, "reviews": 500}
    assert not copies(shop)
    write(shop, {"src/shop/seed.py": FUNCTION.replace("* 3", "* 4")})
    assert sides(shop, "capacity", "ROWS=500")[0]["rows"]["books"] == 4
    desk.add_migration(shop, 2, "CREATE TABLE shelves (outline polygon NOT NULL)")
    assert "outline" in sides(shop, "capacity", "ROWS=500")[0]["unfilled"]["shelves"]
    assert len(list(shop.glob(".postgres/seeded/*"))) == 3


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_full_disk_is_named_and_leaves_nothing(shop):
    folder = (shop / "copies").resolve()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=90m", "tmpfs", folder], check=True)
    try:
        for rows, said in (("400k", "is too full for the seeded"), ("900m", "cannot fit on the")):
            refused = run(["make", *WITH_REPORTER, "capacity", f"ROWS={rows}"], shop, check=False)
            assert said in refused.stdout and "Traceback" not in refused.stdout
            assert not copies(shop) and not list(shop.glob(".postgres/seeded/*"))
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_make_seed_fills_an_empty_database_and_never_one_with_data(shop, empty):
    desk.add_migration(shop, 2, "CREATE TABLE plans AS SELECT 'free' AS name")
    assert "has 601 rows in 3 tables" in run(["make", "seed", "ROWS=300"], shop).stdout
    assert "holds data, in books" in run(["make", "seed"], shop, check=False).stdout
    assert "300" in run(["make", "db", "ARGS=-c 'SELECT count(*) FROM books'"], shop).stdout

    given = {"DATABASE_URL": empty.url()}
    assert "run `make migrate`" in run(["make", "seed"], shop, check=False, **given).stdout
    run(["make", "migrate"], shop, **given)
    empty.query("INSERT INTO plans VALUES ('mine')")
    assert "holds data, in plans" in run(["make", "seed"], shop, check=False, **given).stdout
    assert not empty.query("TABLE books")


def test_make_seed_takes_sizes_from_a_catalogue_and_keeps_the_rest_of_the_file(shop, empty):
    reader = f"reader_of_{empty.name}"
    empty.query(f"""CREATE ROLE {reader} LOGIN PASSWORD 'a$(b)&c';
        CREATE TABLE books AS SELECT 'HUSH' AS title FROM generate_series(1, 1234);
        CREATE TABLE reviews (id int) PARTITION BY HASH (id); CREATE TABLE backup (id int);
        CREATE TABLE r0 PARTITION OF reviews FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO reviews SELECT generate_series(1, 77); ANALYZE""")
    (file := shop / "loadtest/data.toml").write_text("# Mine\n[tables]\nbooks = 1 # why\n")
    url = f"postgresql://{reader}:a$(b)&c@127.0.0.1:{empty.port}/{empty.name}"

    output = run(["make", "seed", f"FROM={url}", "ROWS=9"], shop).stdout
    assert tomllib.loads(file.read_text()) == {"rows": 9, "tables": {"books": 1234, "reviews": 77}}
    assert "# Mine" in file.read_text() and "# why" in file.read_text() and "backup" in output
    assert not (shop / ".postgres/server").exists()

    refused = run(["make", "seed", f"FROM={url.replace('&c', 'HUSH')}"], shop, check=False).stdout
    assert "FROM: the database cannot be reached" in refused and "HUSH" not in refused


def test_each_side_migrates_its_own_copy_of_the_same_rows(shop, empty):
    commit(shop)
    pause = "SELECT pg_sleep(0.4)"
    desk.add_migration(shop, 2, f"ALTER TABLE books ADD year float8 DEFAULT random(); {pause}")
    desk.add_migration(shop, 3, f"CREATE INDEX ON reviews (book_id, id, rating); {pause}")
    desk.add_migration(shop, 4, "DROP INDEX reviews_book_id_id_idx; CREATE TABLE tags (n int)")
    desk.add_migration(shop, 5, "ALTER TABLE reviews DROP CONSTRAINT reviews_pkey")
    base, new, _ = sides(shop, "compare", "BASE=HEAD", "ROWS=300")

    assert new["rows"] == base["rows"] | {"tags": 300} and new["books"] == base["books"]
    assert new["cpus"] == base["cpus"] == sorted(os.sched_getaffinity(0))[:-1]
    assert new["lost_indexes"] == {"reviews_pkey": 300}
    column, index, *_ = ran = new["migrations"]
    assert [each["name"] for each in ran] == ["0002", "0003", "0004", "0005"]
    assert list(column["reads"]) == ["books"]
    assert column["reads"]["books"] > 0.2 and index["writes"]["reviews"] > 0.2
    assert min(column["seconds"], index["seconds"]) > 0.2 and index["reads"].get("reviews", 0) < 0.2

    run(["make", "migrate"], shop, DATABASE_URL=empty.url())
    server = empty.processes()[0]
    _, new, _ = sides(shop, "compare", "BASE=HEAD", DATABASE_URL=empty.url())
    assert len(new["unapplied"]) == 4 and "inspector" not in new
    assert new["pid"] == server.pid and new["cpus"] == base["cpus"] and not new["is_nicer"]
    assert set(server.cpu_affinity()) == os.sched_getaffinity(0)


def test_an_edited_migration_is_measured_and_one_that_fails_on_rows_fails(shop):
    commit(shop)
    (first,) = shop.glob("migrations/versions/0001*")
    original = first.read_text()
    first.write_text(original.replace("op.create_index(", "print("))
    base, new, _ = sides(shop, "compare", "BASE=HEAD", "ROWS=300")
    assert list(new["lost_indexes"]) == ["reviews_book_id_id_idx"] and new["books"] == base["books"]

    first.write_text(original)
    desk.add_migration(shop, 2, "ALTER TABLE books ADD year int NOT NULL")
    failed = loaded(shop, "compare", "BASE=HEAD", "ROWS=300", flags="")
    assert (failed.result["verdict"], failed.reasons) == ("fail", ["migration_fails"])
    assert "0002 failed" in failed.out and "NotNullViolation" in failed.out


@pytest.mark.alone
def test_compare_fails_a_dropped_index_and_capacity_proves_the_one_to_add(shop):
    commit(shop)
    drop = desk.add_migration(shop, 2, "DROP INDEX reviews_book_id_id_idx")
    compared = loaded(shop, "compare", "BASE=HEAD", "ROWS=40000", flags=f"{QUICK} --rate 60")
    assert compared.result["verdict"] == "fail"
    assert compared.result["data"] == {"books": 40_000, "reviews": 40_000}
    assert re.search("FAIL  GET /books.* reads all 40,000 rows of reviews", compared.out)
    assert [each["name"] for each in compared.result["migrations"]] == ["0002"]

    drop.unlink()
    desk.add_route(shop, "flask", "titled", "SELECT id FROM books WHERE lower(title) = 'No ' || :n")
    desk.aim_at(shop, "titled", 300_000)
    flags = f"{QUICK} --rate 300 --p99 500ms --html ../report.html --markdown ../report.md"
    checked = loaded(shop, "capacity", "APP_CPUS=1", "ROWS=300000", flags=flags)
    found = checked.result["diagnosis"]
    assert (checked.result["verdict"], found["cause"]) == ("fail", "db_query")
    assert (found["route"], found["location"].split()[-1]) == ("GET /titled/<int:n>", "titled")
    assert found["index"] == "CREATE INDEX CONCURRENTLY ON books (lower(title));"
    assert (
        "lower(title) = ? || $1" in found["statement"] and "With it, the query took" in checked.out
    )
    for report in (
        checked.out,
        *(Path(shop.parent, f"report.{x}").read_text() for x in ("html", "md")),
    ):
        assert "Data: 600,000 rows: books 300,000" in report and "worst step" in report


def test_seeding_reaches_no_database_of_dotenv_under_another_name(shop, empty):
    (shop / "own.py").write_text(
        "import os, psycopg\n"
        "with psycopg.connect(os.environ['OWN_URI']) as database:\n"
        "    database.execute('CREATE TABLE books (title text)')\n"
    )
    name_migrate(shop, "python own.py")
    url = f"postgresql://postgres@:{empty.port}/{empty.name}?host={empty.folder}"
    settings = f"WEB_CONCURRENCY=1\nDATABASE_URL={url}\nOWN_URI="
    (shop / ".env").write_text(settings + "${DATABASE_URL}")
    assert sides(shop, "capacity", "ROWS=50")[0]["rows"] == {"books": 50}
    assert sides(shop, "capacity", "ROWS=60", OWN_URI=url)[0]["rows"] == {"books": 60}

    make = ["make", *WITH_REPORTER, "capacity"]
    assert "might change the database in DB_HOST" in run(make, shop, False, DB_HOST="db").stdout
    (shop / ".env").write_text(settings + url)
    assert "write to the store in .env's OWN_URI" in run(make, shop, check=False).stdout
    assert not empty.query("SELECT FROM pg_tables WHERE schemaname = 'public'")


OWN_APPS = {
    "django": (
        "python app.py migrate",
        "django",
        {
            "app.py": """
import os, sys
from psycopg.conninfo import conninfo_to_dict
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
SECRET_KEY, ROOT_URLCONF, urlpatterns = "fixed", "app", []
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
given = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname"), "OPTIONS": given}}
os.environ["DJANGO_SETTINGS_MODULE"] = "app"
app = get_wsgi_application()
if __name__ == "__main__":
    execute_from_command_line(sys.argv)
"""
        },
        "auth_user_groups",
    ),
    "create_all": (
        None,
        "flask",
        {
            "app.py": """
import os, flask, sqlalchemy as sa
app = flask.Flask(__name__)
notes = sa.Table("notes", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True))
notes.metadata.create_all(sa.create_engine(os.environ["DATABASE_URL"]))
"""
        },
        "notes",
    ),
}


@pytest.mark.parametrize("kind", OWN_APPS)
def test_an_adopted_apps_tables_are_filled(shop, tmp_path, kind):
    command, requirement, files, table = OWN_APPS[kind]
    old = write(tmp_path / "old", files | {"requirements.txt": requirement})
    run([shop / ".venv/bin/adopt", old, "app:app"], shop)
    (shop / "reporter.py").write_text(REPORTER.replace('"inspector" in side', "False"))
    if command:
        name_migrate(shop, command)

    side, _ = sides(shop, "capacity", "ROWS=200")
    assert side["rows"][table] == 200 and not side["unfilled"]
    assert ("books" in side["rows"]) == (not command)
