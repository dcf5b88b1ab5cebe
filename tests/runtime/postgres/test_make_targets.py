"""With no DATABASE_URL, as a new user has it."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.drills import Command
from tests.support.make import is_running_in, serving
from tests.support.projects import QUICK_SYNC, commit, generate_uncompiled, run
from tests.support.serving import request

# Stands in for the load tool, which would take a minute to write as much as matters here.
ONE_BOOK_EACH = """
import sys, urllib.request
for flag, url in zip(sys.argv, sys.argv[1:]):
    if url.startswith("http") and flag != "--metrics":
        book, kind = b'{"title": "Load", "author": "Test"}', {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(f"{url}/books", book, kind))
        print("stored a book")
"""


@pytest.fixture
def own_project():
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        Path(top).chmod(0o755)
        project = generate_uncompiled(Path(top, "café 100%; it's"), database="postgres")
        yield project
        if (project / ".postgres/server").is_symlink():
            shutil.rmtree((project / ".postgres/server").resolve())


def test_data_is_kept_between_runs_and_a_model_change_needs_a_migration(own_project):
    with serving(own_project, "dev", lambda make: os.killpg(make.pid, signal.SIGINT)) as port:
        body = '{"title": "Emma", "author": "Jane Austen"}'
        book = request(port, "POST", "/books", body, {"Content-Type": "application/json"}).json()
        assert is_running_in(run(["make", "migrate"], own_project).stdout)  # shared, so left up

    models = own_project / "src/shop/models.py"
    column = "    year: Mapped[int | None]\n    author:"
    models.write_text(models.read_text().replace("    author:", column))
    drift = run(["make", "test"], own_project, check=False)
    assert "FAILED tests/test_migrations.py::test_the_migrations_match" in drift.stdout
    name = 'add "year" \\ $HOME `x` """'
    output = run(["make", "migration", f"NAME={name}"], own_project).stdout
    assert "then run make migrate" in output.splitlines()[-1]
    (written,) = own_project.glob("migrations/versions/*add_year*.py")
    exec(written.read_text(), module := {})
    assert module["__doc__"] == name
    run([".venv/bin/ruff", "format", "--check"], own_project)
    run([".venv/bin/ruff", "check"], own_project)
    run(["make", "test"], own_project)

    with serving(own_project, "serve") as port:
        assert request(port, "GET", "/books").json()["items"] == [book]


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests then show it")
def test_it_runs_as_a_user_without_root(own_project):
    # Root's own Python may lie where no one else can read it.
    run([*QUICK_SYNC, "--python", "/usr/bin/python3"], own_project)
    os.chown(own_project, 65534, 65534)
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    command = [*as_user, ".venv/bin/python", "-m", "headroom_runtime.postgres", ".venv/bin/migrate"]
    first, second = (run(command, own_project, PATH="/usr/bin:/bin").stdout for _ in range(2))
    assert "Running upgrade" in first and "Running upgrade" not in second
    assert not is_running_in(second)
    assert (own_project / ".postgres/server/data/PG_VERSION").exists()


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_make_test_leaves_a_given_databases_data_alone(project, postgres):
    postgres.query("INSERT INTO books (title, author) VALUES ('Mine', 'Me')")
    before = postgres.query("SELECT datname FROM pg_database")
    run(["make", "test"], project, DATABASE_URL=postgres.url())
    assert postgres.query("SELECT title FROM books") == [("Mine",)]
    assert postgres.query("SELECT datname FROM pg_database") == before


def test_a_load_takes_no_database_from_dotenv_and_names_the_environments(own_project, empty):
    run(["make", "migrate"], own_project, DATABASE_URL=empty.url())
    (file := own_project.parents[1] / "url").write_text(empty.url())
    stored = f"DATABASE_URL='{empty.url()}'\nDATABASE_URL_FILE={file}\nWEB_CONCURRENCY=1\n"
    (own_project / ".env").write_text(stored)
    app = own_project / "src/shop/app.py"
    app.write_text(f"{app.read_text()}\nimport dotenv\ndotenv.load_dotenv('.env', override=True)\n")
    (own_project / ".gitignore").write_text(".venv\n")  # so that the base has a .env too
    commit(own_project)
    (own_project / "load.py").write_text(ONE_BOOK_EACH)
    make = ["make", "--old-file=install-loadtest", "HEADROOM=.venv/bin/python load.py"]

    assert run([*make, "compare", "BASE=HEAD"], own_project).stdout.count("stored a book") == 2
    assert "stored a book" in run([*make, "find"], own_project).stdout
    assert empty.query("SELECT count(*) FROM books") == [(0,)]

    output = run([*make, "find"], own_project, DATABASE_URL=empty.url()).stdout
    before_load = output.partition("Starting the service")[0]
    assert f"postgres://***@127.0.0.1:{empty.port}/{empty.name}" in before_load
    assert "s3cr3t" not in output and empty.query("SELECT id FROM books")


@pytest.mark.alone
@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_make_capacity_measures_the_database_path(project, tmp_path):
    flags = f"ARGS=--rate 60 --duration 4s --warmup 1s --p99 2s --json {tmp_path}/result.json"
    output = run(["make", "capacity", flags], project).stdout
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["verdict"], result["failures"], result["requests"]) == ("pass", 0, 240)
    assert "POST /books" in output and "GET /books/{id}" in output
    assert not is_running_in(output) and not (project / ".postgres/server").exists()
    assert result["data"] == {"books": 100_000, "reviews": 100_000}
    assert result["service"]["replica"].endswith("on any of this machine's CPUs")


@pytest.mark.alone
@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_make_find_sizes_the_replica_that_it_pinned(project, tmp_path):
    values = tmp_path / "size.yaml"
    flags = "--rate 40 --max-rate 40 --duration 2s --warmup 0 --p99 5s --target 80"
    flags += f" --json {tmp_path}/result.json --values {values}"
    elsewhere = {each.info["cwd"] for each in psutil.process_iter(["cwd"])}  # other tests' server
    command = Command(tmp_path, "make", "-C", project, "find", f"ARGS={flags}").until("step 1")
    cpus = {}
    for process in psutil.process_iter(["cmdline", "cpu_affinity", "cwd"]):
        folder = process.info["cwd"] or ""
        if folder not in elsewhere and folder.startswith(
            (str(project), "/tmp/headroom", "/var/tmp/headroom")
        ):
            for part in ("nginx: worker", "gunicorn", "postgres: ", "headroom.engine"):
                if part in " ".join(process.info["cmdline"]):
                    cpus.setdefault(part, set()).update(process.info["cpu_affinity"])
    found = command.finish()

    *others, last = sorted(os.sched_getaffinity(0))
    assert cpus["nginx: worker"] == cpus["gunicorn"] == {last}
    assert cpus["postgres: "] == cpus["headroom.engine"] == set(others)
    assert found.result["service"]["replica"] == "3 workers on 1 CPU"
    memory = found.result["sizing"]["replica_memory"]
    assert f"4 replicas of 1 CPU and {memory}, with 80 database connections" in found.out
    assert 0 < found.result["sizing"]["db_cpus"] < 1 and "service runs out first" in found.out
    assert "database.maxConnections is 97, so raise it to 100" in found.out

    make = ["make", "-s", "manifests", f"VALUES={values}"]
    assert "= 100 connections" in run(make, project, check=False).stdout
    values.write_text(values.read_text().replace("# database:", "database:"))
    made = {item["kind"]: item for item in yaml.safe_load_all(run(make, project).stdout) if item}
    (container,) = made["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert made["Deployment"]["spec"]["replicas"] == 4
    size = {"cpu": "1", "memory": memory}
    assert container["resources"] == {"requests": size, "limits": size}
