"""A service that a release generated, and its owner has worked on, takes today's template."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.charts import Chart
from tests.support.cruft import (
    LATEST_RELEASE,
    RELEASES,
    change,
    checkout,
    create,
    cruft,
    leaves,
    move_to_working_tree,
)
from tests.support.make import serving
from tests.support.projects import commit, contents, git, run, uncompiled
from tests.support.serving import request
from tests.support.workflows import mypy_cache

OWN_CODE = Path(__file__).with_name("own_code")
SHELF = """

class Shelf(Base):
    __tablename__ = "shelves"

    name: Mapped[str] = mapped_column(primary_key=True)
"""
ROUTES = {
    "flask": """

@routes.put("/shelves/<name>")
def add_shelf(name: str) -> list[str]:
    with transaction() as session:
        session.add(Shelf(name=name))
        return sorted(session.scalars(select(Shelf.name)))
""",
    "fastapi": """

@routes.put("/shelves/{name}")
async def add_shelf(name: str) -> list[str]:
    async with transaction() as session:
        session.add(Shelf(name=name))
        return sorted(await session.scalars(select(Shelf.name)))
""",
}
ROUTERS = {
    "flask": ("from flask import Blueprint", 'Blueprint("shelves", __name__)'),
    "fastapi": ("from fastapi import APIRouter", "APIRouter()"),
}


@pytest.fixture
def template(tmp_path, release):
    return checkout(tmp_path, release)


@pytest.fixture
def project(template, framework):
    project = uncompiled(create(template, framework=framework, database="postgres"))
    yield project
    if (project / ".postgres/server").is_symlink():  # as root
        shutil.rmtree((project / ".postgres/server").resolve())


def add_own_code(project, framework):
    shutil.copytree(OWN_CODE, project, dirs_exist_ok=True)
    imports, router = ROUTERS[framework]
    (project / "src/shop/routes/shelves.py").write_text(
        f"{imports}\nfrom sqlalchemy import select\n\n"
        f"from ..db import transaction\nfrom ..models import Shelf\n\n"
        f"routes = {router}\n{ROUTES[framework]}"
    )
    change(project / "src/shop/models.py", r"\Z", SHELF)
    change(project / "src/shop/app.py", "books, example", "books, example, shelves")
    change(project / "src/shop/app.py", r"(.*)books(\.routes\)\n)", r"\g<0>\1shelves\2")
    change(project / "loadtest/capacity.toml", r"(?m)^rate = \d+", "rate = 20")
    (project / ".env").write_text("GREETING=Ahoy\nMAX_BODY_SIZE=1k\n")
    run(["uv", "add", "--quiet", "tzdata"], project)
    run(["uv", "add", "--quiet", "--dev", "types-pyyaml"], project)


def send(port, method, path, **body):
    return request(port, method, path, json.dumps(body), {"Content-Type": "application/json"})


def check_capacity(project, saved, port=None):
    """With no port, make starts a service and a database of its own."""
    target = [f"URL=http://127.0.0.1:{port}"] if port else []
    flags = f"ARGS=--duration 1s --warmup 0s --p99 10s --json {saved}"
    make = run(["make", "capacity", *target, flags], project, check=False, WEB_CONCURRENCY="1")
    assert (project / saved).exists(), make.stdout
    result = json.loads((project / saved).read_text())
    assert (result["requests"], result["failures"]) == (20, 0)  # the verdict needs a quiet machine
    return result


def manifests(project):
    values = yaml.safe_load((project / "production.yaml").read_text())
    return {resource["kind"]: resource for resource in Chart(project).render(**values)}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("release", "framework"),
    [
        (RELEASES["0.1.0"], "fastapi"),
        (RELEASES["0.2.0"], "flask"),
        pytest.param(RELEASES["0.1.0"], "flask", marks=pytest.mark.thorough),
        pytest.param(RELEASES["0.2.0"], "fastapi", marks=pytest.mark.thorough),
    ],
    indirect=["framework"],
)
def test_it_updates_cleanly_and_keeps_all_that_it_stored(
    template, project, framework, shared_folder
):
    add_own_code(project, framework)
    with serving(project, "serve") as port:
        book = send(port, "POST", "/books", title="Émile", author="Rousseau").json()
        assert send(port, "PUT", "/shelves/old").json() == ["old"]
        saved = check_capacity(project, "saved.json", port)
    released_kinds = manifests(project).keys()
    (project / "make.log").unlink()
    change(project / "pyproject.toml", "bytecode = false", "bytecode = true")  # not a user's edit
    commit(project)

    move_to_working_tree(template)
    output = cruft(project, "update", "--skip-apply-ask")

    assert "error" not in output.lower(), output
    assert not git(project, "ls-files", "--unmerged")
    assert not git(project, "ls-files", "--others", "--exclude-standard", "*.rej")
    change(project / "pyproject.toml", "bytecode = true", "bytecode = false")
    for part in ("runtime", "nginx", "loadtest/src"):
        ours, theirs = contents(template / part), contents(project / part)
        assert all(theirs[name] == ours[name] for name in ours.keys() & theirs.keys())
    with mypy_cache(shared_folder) as cache:
        run(["make", "lint"], project, **cache)
    assert "test_shelves.py ." in run(["make", "test"], project).stdout

    with serving(project, "serve") as port:
        assert request(port, "GET", f"/books/{book['id']}").json()["title"] == "Émile"
        assert send(port, "PUT", "/shelves/new").json() == ["new", "old"]
        greeting = send(port, "POST", "/examples/greetings", name="Ada").json()
        assert greeting == {"message": "Ahoy, Ada!"}
        assert request(port, "POST", "/books", b"x" * 2000).status == 413
        assert request(port, "PUT", "/shelves/large", b"x" * 2000).status == 200
        assert request(port, "GET", "/robots.txt").body == b"User-agent: *"
        assert check_capacity(project, "new.json", port).keys() >= saved.keys()

    read = "import sys, pathlib; from headroom import result as r; "
    read += "print(r.to_json(r.read(pathlib.Path('saved.json'))))"
    opened = json.loads(run(["loadtest/.venv/bin/python", "-c", read], project).stdout)
    assert leaves(saved).items() <= leaves(opened).items()
    run(["loadtest/.venv/bin/headroom", "report", "saved.json", "--html", "saved.html"], project)
    assert "/books" in (project / "saved.html").read_text()

    resources = manifests(project)
    assert resources.keys() >= released_kinds >= {"Ingress", "HorizontalPodAutoscaler"}
    (container,) = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "registry.example.test/shop:1.2.3"
    assert {"name": "GREETING", "value": "Ahoy"} in container["env"]


@pytest.mark.timeout(600)
@pytest.mark.either_framework
@pytest.mark.parametrize("release", [LATEST_RELEASE])
def test_an_unvendored_one_with_its_own_server_files_needs_only_a_new_ref(
    template, project, release
):
    change(project / "loadtest/capacity.toml", r"(?m)^rate = \d+", "rate = 20")
    git(project, "restore", "loadtest/pyproject.toml")  # an edited copy would stop it
    run(["make", "unvendor", f"FROM={template}@{release}"], project)
    change(project / "loadtest/pyproject.toml", "bytecode = true", "bytecode = false")
    (defaults,) = project.glob(".venv/lib/*/site-packages/headroom_runtime/defaults")
    shutil.copytree(defaults, project, dirs_exist_ok=True)

    today = move_to_working_tree(template)
    change(project / "pyproject.toml", f"@{release}#", f"@{today}#")

    assert " passed in " in run(["make", "test"], project).stdout
    with serving(project, "serve") as port:
        book = send(port, "POST", "/books", title="Émile", author="Rousseau").json()
        assert request(port, "GET", f"/books/{book['id']}").json()["title"] == "Émile"
    check_capacity(project, "result.json")
    assert f"#{today}" in (project / "loadtest/uv.lock").read_text()
    log = (project / "capacity.log").read_text()
    assert f"(commit {today[:7]})" in log
    assert "nginx/nginx.conf" in log and "runtime/gunicorn.conf.py" in log
