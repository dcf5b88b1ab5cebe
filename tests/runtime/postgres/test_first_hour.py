"""What database.md tells a new user to do, done as it says."""

import ast
import itertools
import re
import shlex
import shutil
import socket
import subprocess
from contextlib import nullcontext

import psycopg
import pytest

from benchmarks.stacks import free_port
from tests.support.make import serving
from tests.support.projects import ENVIRON, ROOT, generate_uncompiled, run
from tests.support.serving import request
from tests.support.workflows import mypy_cache

# It stays, and refers to a table that goes, so the order of the drop matters twice.
SHELF = """

class Shelf(Base):
    __tablename__ = "shelves"

    name: Mapped[str] = mapped_column(primary_key=True)
"""
FAVOURITE = '    favourite: Mapped[int] = mapped_column(BigInteger, ForeignKey("books.id"))\n'


@pytest.fixture
def fresh(tmp_path, framework):
    project = generate_uncompiled(tmp_path, framework=framework, database="postgres")
    yield project
    run(["make", "db-down"], project)
    if (project / ".postgres/server").is_symlink():  # as root
        shutil.rmtree((project / ".postgres/server").resolve())


def quoted_in_each_step(heading):
    section = (ROOT / "docs/database.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return [re.findall("`(.*?)`", step) for step in re.split(r"\n\d\. ", section)[1:]]


def without_classes(source, names):
    lines = source.splitlines(keepends=True)
    for node in reversed(ast.parse(source).body):
        if getattr(node, "name", None) in names:
            del lines[node.lineno - 1 : node.end_lineno]
    return "".join(lines)


def tables(project):
    query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema ORDER BY 1"
    command = ["make", "-s", "db", "ARGS=-At"]
    shown = subprocess.check_output(command, cwd=project, env=ENVIRON, input=query, text=True)
    return shown.split()


@pytest.mark.either_framework
def test_the_example_can_be_removed(fresh, framework, shared_folder):
    def find(name):
        return next(path for path in (fresh / "src/shop" / name, fresh / name) if path.exists())

    assert tables(fresh) == ["alembic_version", "books", "reviews"]
    if framework == "flask":
        models = find("models.py")
        models.write_text(models.read_text() + SHELF + FAVOURITE)
        run(["make", "migration", "NAME=shelves"], fresh)
        models.write_text(models.read_text().replace(FAVOURITE, ""))

    files, (app, line), edits, _locustfile, *commands = quoted_in_each_step("Remove the example")
    for name in files:
        find(name).unlink()
    find(app).write_text(re.sub(f".*{line}.*\n", "", find(app).read_text()))
    for path in (find(name) for name in edits if name.endswith(".py")):
        path.write_text(without_classes(path.read_text(), edits))
    for command in itertools.chain(*commands):
        with mypy_cache(shared_folder) if "lint" in command else nullcontext({}) as cache:
            run(shlex.split(command), fresh, **cache)

    assert tables(fresh) == ["alembic_version", *["shelves"] * (framework == "flask")]


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
@pytest.mark.thorough
def test_the_database_can_be_kept_running_for_other_tools(fresh):
    def up(*more):
        command = ["make", "-s", "db-up", *more]
        return subprocess.check_output(command, cwd=fresh, env=ENVIRON, text=True).strip()

    with serving(fresh, "serve") as port:
        with socket.create_server(("127.0.0.1", taken := free_port())):
            refusal = run(["make", "db-up", f"DB_PORT={taken}"], fresh, check=False)
        assert f"port {taken} is taken" in refusal.stdout
        url = up(f"DB_PORT={free_port()}")
        with psycopg.connect(url) as connection:
            connection.execute("INSERT INTO books (title, author) VALUES ('Mine', 'Me')")
        assert request(port, "GET", "/books/1").json()["title"] == "Mine"
        run(["make", "db-down"], fresh)
        assert request(port, "GET", "/books/1").status == 200

    assert up() == url
    run(["make", "migrate"], fresh)
    assert "Mine" in run(["make", "db", "ARGS=-c 'table books'"], fresh, DATABASE_URL=url).stdout
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(url, password="wrong")
    run(["make", "db-down"], fresh)
    with pytest.raises(psycopg.OperationalError, match="refused"):
        psycopg.connect(url)
