"""Every combination of answers, on the oldest and the newest Python, behind two builds of nginx."""

import json
import shutil
import signal
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.stacks import free_port
from tests.support.projects import ENVIRON, ROOT, generate, generate_uncompiled, installed, run
from tests.support.serving import is_running, request, wait_for
from tests.support.tools import NEWEST, newest_activated
from tests.support.workflows import mypy_cache, run_capacity_job, run_test_job

OURS = tomllib.loads((ROOT / "pyproject.toml").read_text())
OLDEST = OURS["project"]["requires-python"].removeprefix(">=")
each_database = pytest.mark.parametrize("database", ["none", "postgres"])


def version_of(python):
    code = "import sys; print(*sys.version_info[:2], sep='.')"
    return run([python, "-c", code], ROOT).stdout.strip()


def is_nginx(process):
    with suppress(psutil.NoSuchProcess):
        return process.name() == "nginx"


def use_in_production_mode(project, database, log, **environ):
    """Start `make serve`, use it, reload it and stop it. Gives the nginx that it ran."""
    port = free_port()
    environ = ENVIRON | environ | {"PORT": str(port), "WEB_CONCURRENCY": "1"}
    with log.open("w") as file:
        make = psutil.Popen(
            ["make", "serve"],
            cwd=project,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )

    def has_logged(text):
        assert make.poll() is None, log.read_text()
        return text in log.read_text()

    def post(path, **body):
        return request(port, "POST", path, json.dumps(body), {"Content-Type": "application/json"})

    try:
        wait_for(lambda: has_logged('"serving '), 150)
        assert post("/examples/greetings", name="Zoë").json() == {"message": "Hello, Zoë!"}
        # Too large for nginx's memory, so it needs a temporary folder, and builds differ in those.
        assert post("/examples/greetings", name="Ada", padding="x" * 2**21).status == 200
        if database == "postgres":
            book = post("/books", title="Emma", author="Jane Austen").json()
            assert request(port, "GET", f"/books/{book['id']}").json()["title"] == "Emma"
        tree = make.children(recursive=True)
        (nginx,) = {process.exe() for process in tree if is_nginx(process)}
        make.children()[0].send_signal(signal.SIGHUP)
        wait_for(lambda: has_logged("reloaded"), 90)
        assert request(port, "GET", "/readyz").status == 200
        tree += make.children(recursive=True)
    finally:
        if make.poll() is None:
            make.terminate()
        make.wait(60)
        if (database_folder := project / ".postgres/server").is_symlink():  # as root
            shutil.rmtree(database_folder.resolve())
    lines = [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]
    assert lines[-1]["message"] == "stopped"
    assert not [line for line in lines if line["level"] != "info"]  # a deprecation, for one
    assert not list(filter(is_running, tree))
    return Path(nginx)


@each_database
@pytest.mark.parametrize("kubernetes", [True, False])
def test_it_passes_mypy_and_the_charts_lint(
    tmp_path, shared_folder, framework, database, kubernetes
):
    slug = "a-name-as-long-as-is-allowed-for-a-kubernetes-release"
    answers = {"framework": framework, "database": database, "kubernetes": kubernetes}
    project = generate(tmp_path, project_slug=slug, **answers)
    mypy = installed(shared_folder, framework, database) / ".venv/bin/mypy"
    with mypy_cache(shared_folder) as cache:
        # A service does not check its copy, but this shows that the copy lacks no module.
        command = [mypy, "src", "runtime/headroom_runtime", "--exclude=vendoring/unvendor.py"]
        assert "Success: no issues" in run(command, project, **cache).stdout
    assert (project / "k8s").exists() == kubernetes
    if kubernetes:
        assert "0 chart(s) failed" in run(["helm", "lint", "--strict", "k8s"], project).stdout


@each_database
@pytest.mark.either_framework
def test_it_serves_on_the_oldest_python_behind_the_systems_nginx(tmp_path, framework, database):
    answers = {"framework": framework, "database": database, "python_version": OLDEST}
    project = generate_uncompiled(tmp_path, **answers)
    environ = {"UV_PYTHON": OLDEST, "UV_NO_DEV": "1"}
    nginx = use_in_production_mode(project, database, tmp_path / "log", **environ)
    assert not nginx.is_relative_to(NEWEST.resolve())
    assert version_of(project / ".venv/bin/python") == OLDEST


@pytest.mark.timeout(600)
@pytest.mark.either_framework
def test_it_serves_and_passes_its_workflow_in_the_newest_conda_environment(
    tmp_path, shared_folder, framework
):
    """With the database, as that has all the code and the libraries of a service without one."""
    environ, newest = newest_activated(), version_of(NEWEST / "bin/python")
    assert int(newest.split(".")[1]) > int(OLDEST.split(".")[1])
    answers = {"framework": framework, "database": "postgres", "python_version": newest}
    project = generate_uncompiled(tmp_path, **answers)

    run_test_job(project, shared_folder, **environ)
    nginx = use_in_production_mode(project, "postgres", tmp_path / "log", **environ)
    assert nginx == NEWEST.resolve() / "sbin/nginx"
    assert version_of(project / ".venv/bin/python") == newest

    if framework == "flask":  # the load tool is the same for both
        make, summary = run_capacity_job(project, 'rate = 20\np99 = "10s"', **environ)
        assert make.returncode == 0 and summary.startswith("## PASS"), make.stdout
        assert version_of(project / "loadtest/.venv/bin/python") == newest
