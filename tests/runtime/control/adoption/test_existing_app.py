"""An app from before the template is brought in with `adopt`, and served."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest

from headroom_runtime.serve.source_watch import SourceWatch
from tests.support.files import build_context, files_for_git, wheel, write
from tests.support.projects import (
    QUICK_SYNC,
    commit,
    contents,
    generate_uncompiled,
    git,
    installed,
    run,
)
from tests.support.serving import Serve, wait_for

APPS = Path(__file__).with_name("existing_apps")
MODULES = {"flask": "app:app", "fastapi": "app.main:app"}
NEWER_PYTHON = '[project]\nrequires-python = ">=3.19.1"'


def adopt_command(project, *arguments):
    return [project / ".venv/bin/adopt", *arguments]


@pytest.fixture(scope="module")
def adopted(framework, tmp_path_factory):
    project = generate_uncompiled(tmp_path_factory.mktemp("adopted"), framework=framework)
    run(QUICK_SYNC, project)
    run(adopt_command(project, APPS / framework, MODULES[framework]), project)
    return project


@pytest.fixture(scope="module")
def served(adopted, framework, tmp_path_factory):
    serve = Serve(adopted, framework, tmp_path_factory.mktemp("served"))
    serve.folder = adopted
    yield serve.start(APP_MODULE="", WEB_CONCURRENCY=1)
    serve.close()


class TestServed:
    def test_it_keeps_its_own_pins_and_takes_the_runtimes(self, adopted, framework):
        versions = run(["uv", "pip", "freeze"], adopted).stdout.split()
        assert {"flask": "flask==3.0.3", "fastapi": "fastapi==0.115.0"}[framework] in versions
        assert "prometheus-client==0.20.0" not in versions
        assert any(version.startswith("greenlet==") for version in versions)

    def test_uv_refuses_a_pin_that_the_runtime_cannot_use(self, adopted):
        refusal = run(["uv", "add", "--no-sync", "gunicorn==21.2.0"], adopted, check=False)
        assert refusal.returncode != 0 and "gunicorn>=" in refusal.stdout

    def test_templates_and_static_files_are_served_and_a_client_cannot_forge_its_address(
        self, served
    ):
        forged = {f"X-Forwarded-{name}": "6.6.6.6" for name in ("For", "Host", "Prefix", "Proto")}
        page = served.get("/", forged).body.decode()
        assert f"127.0.0.1 at http://127.0.0.1:{served.port}/<" in page
        assert "6.6.6.6" not in page
        assert b"teal" in served.get("/static/site.css").body

    def test_its_log_lines_come_once_with_their_level_and_request_id(self, served, framework):
        # The Flask app's own dictConfig disables its logger that warns.
        expected = ["error"] if framework == "flask" else ["warning", "error"]
        assert served.get("/notes/0", {"X-Request-ID": "r.1"}).status == 500
        wait_for(lambda: len(served.logged('"r.1"')) > len(expected))
        lines = [line for line in served.logged('"r.1"') if line["logger"] != "access"]
        assert [line["level"] for line in lines] == expected
        assert "ZeroDivisionError" in lines[-1]["exception"]
        assert len(served.logged("note 0 is old")) == expected.count("warning")

    def test_its_metric_of_the_same_name_does_not_count_a_request_twice(self, served):
        name = "http_request_duration_seconds_count"
        served.get("/notes/1")
        served.get("/")
        wait_for(lambda: served.metric(name, route="/"))
        assert all("route" in sample.labels for sample in served.samples(name))
        assert served.metric(f"app_{name}") >= 2
        assert served.metric("visits_total") >= 1

    def test_its_tests_can_import_it(self, adopted, project):
        module = "notes.views" if (adopted / "notes").exists() else "app.routers.notes"
        write(adopted, {"tests/test_old.py": f"def test_import():\n    import {module}"})
        run([project / ".venv/bin/pytest", "tests/test_old.py"], adopted)

    def test_the_services_own_test_of_the_real_servers_passes(self, adopted, project):
        libraries = next(project.glob(".venv/lib/*/site-packages"))  # for pytest alone
        pytest_ = f"import sys; sys.path.append({str(libraries)!r}); import pytest; "
        pytest_ += "sys.exit(pytest.main(['--noconftest', 'tests/test_serve.py']))"
        assert "1 passed" in run([".venv/bin/python", "-c", pytest_], adopted).stdout

    def test_make_dev_sees_its_code_and_templates_change_but_not_its_data(self, adopted):
        watch = SourceWatch(adopted)
        package = "notes" if (adopted / "notes").exists() else "app/routers"
        for name, seen in {
            f"{package}/more.py": True,
            "templates/more.html": True,
            f"{package}/data.sqlite": False,
            "loadtest/more.py": False,
        }.items():
            (adopted / name).touch()
            assert watch.changed() is seen, name


@pytest.fixture
def adopt(shared_folder, tmp_path):
    """Runs the command in a project that has only the files that it reads."""
    shared, project = installed(shared_folder, "flask"), tmp_path / "new"
    write(project, {"Dockerfile": "ours", "src/shop/app.py": "ours"})
    for name in ("pyproject.toml", ".dockerignore"):
        shutil.copy(shared / name, project)
    shutil.copytree(shared / "runtime", project / "runtime", ignore=lambda *_: ["__pycache__"])
    return lambda *arguments: run(adopt_command(shared, *arguments), project, check=False)


def test_nothing_is_replaced_and_secrets_and_caches_stay_behind(adopt, tmp_path):
    wanted = ["app.py", "a [b]/setup.py", "src/lib/__init__.py", "static/.well-known/x", "doc/x"]
    behind = ["Dockerfile", ".env", "tls/site.key", "venv/pyvenv.cfg", "venv/x.py", "ignored.db"]
    old = write(tmp_path / "old app", dict.fromkeys(wanted + behind, "'/healthz'"))
    write(old, {".gitignore": "*.db\n.env\n"})
    git(old, "init", "--quiet")
    app = 'app:make("a\\\\b")'

    result, new = adopt(old, app), tmp_path / "new"

    assert result.returncode == 0, result.stdout
    copied = [path for path, content in contents(new).items() if content == b"'/healthz'"]
    assert sorted(copied) == sorted(wanted)
    assert "in use here: Dockerfile\n" in result.stdout
    assert "secrets: .env, tls/site.key\n" in result.stdout
    assert "It is adopted, but it did not start" in result.stdout
    assert "hides those in: a [b]/setup.py, app.py" in result.stdout
    assert tomllib.loads((new / "pyproject.toml").read_text())["tool"]["headroom"]["app"] == app
    assert "*\n!a \\[b\\]\n!app.py\n!static\n!pyproject" in (new / ".dockerignore").read_text()


@pytest.mark.parametrize("in_git", [True, False])
def test_a_folder_that_is_not_entered_is_named(adopt, tmp_path, in_git):
    old = write(tmp_path / "old", {"app.py": "", "vendor/lib.py": ""})
    (old / "static").symlink_to(write(tmp_path / "built", {"site.css": ""}))
    if in_git:
        commit(old / "vendor")
        commit(old)
    output = adopt(old, "app:app").stdout
    assert f"a repository of its own: static{', vendor' * in_git}\n" in output
    assert (tmp_path / "new/vendor/lib.py").exists() != in_git
    assert "secrets" not in output


@pytest.mark.parametrize(
    ("files", "folder", "app", "complaint"),
    [
        ({}, "nowhere", "app:app", "must be the app's folder"),
        ({"app.py": ""}, ".", "app:app", "must not hold this project"),
        ({"app.py": ""}, "old", "main:app", "has no main.py"),
        ({"app.py": ""}, "old", "app/main.py", "does not name an app"),
        ({"src/shop/app.py": ""}, "old", "shop.app:app", "src/shop exists here already"),
        ({"app.py": "", "requirements.txt": "FastAPI"}, "old", "app:app", "framework=fastapi"),
        ({"app.py": "", ".git": "gitdir: gone"}, "old", "app:app", "make `git status` work"),
        ({"app.py": "", "pyproject.toml": "["}, "old", "app:app", "is not valid TOML"),
        ({"app.py": "", "requirements.txt": "-r base.txt"}, "old", "app:app", "base.txt"),
        ({"app.py": "", "requirements.txt": "flask==0.0.77"}, "old", "app:app", "flask==0.0.77"),
        ({"app.py": "", "pyproject.toml": NEWER_PYTHON}, "old", "app:app", "python_version=3.19"),
        ({"app.py": "", "requirements.txt": "django[argon2]==6.1"}, "old", "app:app", "n=3.12"),
        ({"app.py": "", "gunicorn.conf.py": "workers ="}, "old", "app:app", "gunicorn.conf.py"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(
    adopt, tmp_path, files, folder, app, complaint
):
    write(tmp_path / "old", files)
    before = contents(tmp_path)
    result = adopt(tmp_path / folder, app)
    assert result.returncode == 2 and complaint in result.stdout
    assert contents(tmp_path) == before


def test_an_app_on_pydantic_1_takes_the_examples_place(adopt, tmp_path):
    old = write(tmp_path / "old", {"app.py": "", "requirements.txt": "pydantic<2"})
    result = adopt(old, "app:app")
    assert result.returncode == 0 and "no room for the example's" in result.stdout


def test_a_link_that_leads_nowhere_is_a_name_in_use(adopt, tmp_path):
    old = write(tmp_path / "old", {"app.py": "", "data.txt": "theirs"})
    (tmp_path / "new/data.txt").symlink_to(tmp_path / "unmounted")
    assert "in use here: data.txt\n" in adopt(old, "app:app").stdout
    assert not (tmp_path / "unmounted").exists()


def test_private_packages_are_installed_here_and_in_the_images_first_stage(tmp_path):
    project = generate_uncompiled(tmp_path, framework="flask")
    run(QUICK_SYNC, project)
    version = run(["uv", "pip", "show", "blinker"], project).stdout.split("Version: ")[1].split()[0]
    files = {
        "requirements.txt": "--extra-index-url ./index\nflask\nblinker\n-e ./libs/own",
        "libs/own/pyproject.toml": '[project]\nname = "own"\nversion = "1"\n'
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"',
        "libs/own/own.py": "",
        "uv.toml": "",
        "data/orders": "SQLite format 3\0",
        "app.py": "import blinker, own\nassert blinker.PRIVATE\napp = lambda *_: []",
    }
    old = write(tmp_path / "old", files)
    wheel(old / "index/blinker", "blinker", version)  # the public one is installed already

    assert "It starts." in run(adopt_command(project, old, "app:app"), project).stdout

    write(project, {"data/orders": "made by the app"})
    context, stage = build_context(project), tmp_path / "stage"
    assert "data/orders" not in context | files_for_git(project)
    dockerfile = (project / "Dockerfile").read_text()
    copies = re.findall(r'COPY --from=sources \W*/app/([^" ]+)', dockerfile)
    for name in context:
        if name.startswith(("pyproject.toml", "uv.lock", *copies)):
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(project / name, stage / name)
    run(["uv", "sync", "--locked", "--no-default-groups", "--no-install-project"], stage)
    run([stage / ".venv/bin/python", "-c", "import blinker, own; blinker.PRIVATE"], stage)


def test_a_failure_part_way_is_undone(adopt, tmp_path):
    write(tmp_path / "old", {"app.py": "", "lib/x.py": "", "requirements.txt": "six"})
    (tmp_path / "new/.venv").write_text("in the way")
    before = contents(tmp_path)
    result = adopt(tmp_path / "old", "app:app")
    assert result.returncode == 2 and "nothing was changed" in result.stdout
    assert contents(tmp_path) == before and not (tmp_path / "new/lib").exists()


def test_the_example_gives_way_to_its_pins_and_what_it_loads_decides_the_settings(tmp_path):
    project = generate_uncompiled(tmp_path, framework="flask")
    run(QUICK_SYNC, project)
    files = {
        "requirements.txt": "--requirement requirements/prod.txt # all\n-e .\n-c pins.txt",
        "requirements/prod.txt": "Flask==3.0.0\nasgiref\n-r ../requirements.txt\ngunicorn==23.0.0",
        "pins.txt": "typing_extensions==4.12.2\ngevent==24.2.1",
        "app.py": "import flask\napp = flask.Flask(__name__)\nasync def home(): return ''\n"
        "app.add_url_rule('/', view_func=home)",
    }
    old = write(tmp_path / "old", files)

    output = run(adopt_command(project, old, "app:app"), project).stdout

    assert "Set WORKER_MODEL=threads in pyproject.toml: `async def` views" in output
    assert "It starts." in output
    versions = run(["uv", "pip", "freeze"], project).stdout.split()
    assert {"flask==3.0.0", "typing-extensions==4.12.2"} <= set(versions)
    assert '"threads"' in run([project / ".venv/bin/serve", "--print-config"], project).stdout
