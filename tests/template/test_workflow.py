"""The GitHub workflows. No runner is at hand, so the tests run a service's steps themselves."""

import json
import shlex

import pytest

from tests.support import containers
from tests.support.projects import ROOT, commit, generate, generate_uncompiled, git, installed, run
from tests.support.tools import need
from tests.support.workflows import (
    checks,
    packages,
    run_capacity_job,
    run_test_job,
    scripts,
    workflow,
)

BUSY_GENERATOR = """
import time

from locust import FastHttpUser, task


class Busy(FastHttpUser):
    @task
    def home(self):
        end = time.process_time() + 0.1
        while time.process_time() < end:
            pass
        self.client.get("/")
"""

CALLER = """
import random

from locust import FastHttpUser, task


class Caller(FastHttpUser):
    @task
    def call(self):
        self.client.get(f"/driver/{random.random()}")
        self.client.post("/driver/7", name="in my words")
"""
DRIVER = """
import signal


@routes.route("/driver/<key>", methods=["GET", "POST"])
def driver(key: str) -> dict[str, int]:
    signal.sigtimedwait([], 0)
    return {}
"""


def actionlint(project):
    need("actionlint")
    need("shellcheck")
    assert not run(["actionlint", ".github/workflows/ci.yml"], project).stdout


def test_our_workflow_runs_ci_on_changes_and_weekly():
    actionlint(ROOT)
    assert shlex.split(scripts(ROOT, "ci")[-1])[-1] == ".ci/run"
    events = workflow(ROOT)[True]  # YAML 1.1 reads `on` so
    assert {"push", "pull_request"} <= events.keys()
    (schedule,) = events["schedule"]
    _, _, day, month, weekday = schedule["cron"].split()
    assert day == month == "*" and weekday.isdigit()


@pytest.mark.parametrize("kubernetes", [True, False])
@pytest.mark.parametrize("database", ["none", "postgres"])
def test_a_services_workflow_is_valid_and_installs_what_its_answers_need(
    tmp_path, database, kubernetes
):
    project = generate(tmp_path, database=database, kubernetes=kubernetes, python_version="3.20")
    ci = workflow(project)
    assert ci["permissions"] == {"contents": "read"}
    assert list(ci["jobs"]) == ["test", "image", "capacity", "compare"]  # each is run below
    for name, job in ci["jobs"].items():
        assert job["timeout-minutes"] and "permissions" not in job
        assert {script.split()[0] for script in checks(project, name)} == {"make"}
    for name in ("test", "capacity", "compare"):
        (uv,) = (step for step in ci["jobs"][name]["steps"] if "setup-uv" in step.get("uses", ""))
        assert uv["with"]["python-version"] == "3.20"  # text, and not the number 3.2
    server = {"postgresql"} if database == "postgres" else set()
    assert packages(project, "test") == {"nginx", *server}
    assert packages(project, "capacity") == packages(project, "compare") == {"nginx", *server}
    assert checks(project, "test") == ["make lint", "make test", *["make manifests"] * kubernetes]
    actionlint(project)


@pytest.mark.parametrize("database", ["none", "postgres"])
@pytest.mark.either_framework
def test_the_test_job_passes(shared_folder, framework, database):
    output = run_test_job(installed(shared_folder, framework, database), shared_folder)
    assert "kind: Deployment" in output


def test_the_image_job_is_the_command_that_the_cluster_tests_build_with(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(containers, "run", lambda command, *_: commands.append(command))
    containers.make_image(project := generate(tmp_path))
    words = [word for word in commands[0][len(containers.ONLINE) :] if "=" not in word]
    assert checks(project, "image") == [" ".join(words)]
    assert "docker build" in run([*words, "--dry-run"], project).stdout


def test_the_capacity_job_passes_only_on_a_pass_and_always_leaves_its_reports(tmp_path):
    project = generate_uncompiled(tmp_path)
    upload = workflow(project)["jobs"]["capacity"]["steps"][-1]
    assert "upload-artifact" in upload["uses"] and upload["if"] == "always()"
    attached = {path.suffix: path for path in map(project.joinpath, upload["with"]["path"].split())}

    def ends_in(verdict, limits, **environ):
        make, summary = run_capacity_job(project, limits, **environ)
        assert summary.startswith(f"## {verdict.upper()}"), make.stdout
        assert (make.returncode == 0) == (verdict == "pass")
        assert json.loads(attached[".json"].read_text())["verdict"] == verdict
        assert f"<title>{verdict.upper()}" in attached[".html"].read_text()
        assert '"access"' in attached[".log"].read_text()
        for path in attached.values():
            path.unlink()
        return make.stdout

    first = ends_in("pass", 'rate = 20\np99 = "10s"')
    assert "Installing the service" in first and "Installing the load tool" in first
    (project / "src/no_routes.py").write_text("import flask\napp = flask.Flask(__name__)\n")
    second = ends_in("fail", 'rate = 20\np99 = "10s"', APP_MODULE="no_routes:app")
    assert "Installing" not in second
    (project / "loadtest/locustfile.py").write_text(BUSY_GENERATOR)
    ends_in("inconclusive", 'rate = 100\np99 = "1s"\ntimeout = "2s"')


def test_the_compare_job_names_a_regression_and_leaves_the_checkout_as_it_was(tmp_path):
    project = generate_uncompiled(tmp_path / "a repository")  # the project is a folder in it
    repository, routes = project.parent, project / "src/shop/routes/example.py"
    routes.write_text(routes.read_text() + DRIVER)
    (project / "loadtest/locustfile.py").write_text(CALLER)
    limits = 'format = 1\nlocustfile = "locustfile.py"\nduration = "1s"\nwarmup = "0s"\nrate = 6\n'
    (project / "loadtest/capacity.toml").write_text(limits)
    run(["make", "install-loadtest"], project)
    commit(repository)
    (project / "notes").write_text("the pull request")
    commit(repository)
    containers.edit(routes, "sigtimedwait([], 0)", "sigtimedwait([], 0.05)")

    def checkout():
        stored = sorted((repository / ".git").rglob("*"))
        return stored, git(repository, "status", "--porcelain"), git(repository, "diff", "HEAD")

    before = checkout()
    (script,), summary = checks(project, "compare"), tmp_path / "step summary"
    environ = {"GITHUB_STEP_SUMMARY": str(summary), "WEB_CONCURRENCY": "1"}
    make = run(["bash", "-ec", script], project, check=False, **environ)

    assert make.returncode and summary.exists(), make.stdout
    table = summary.read_text().replace("\\", "")
    assert table.startswith("## FAIL")
    worse = [f"{r}: blocks the event loop for" for r in ("GET /driver/<key>", "POST in my words")]
    assert any(each in table.partition("\n")[0] for each in worse)
    assert all(each in table for each in worse)
    assert "| GET /driver/<key> |" in table  # though no two of its URLs are the same
    assert checkout() == before
    for base in ("--help", "no such; $(touch made)"):
        refusal = run(["make", "compare", f"BASE={base}"], project, check=False).stdout
        assert f'BASE: "{base}" is not a commit here' in refusal
