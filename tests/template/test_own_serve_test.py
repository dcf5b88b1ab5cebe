"""A new service's tests/test_serve.py, which is there to catch a bad upgrade."""

import shutil

import pytest

from tests.support.files import write
from tests.support.projects import installed, run
from tests.support.serving import Serve

# It reads .env in every usual way, and by its own real path.
REWRITTEN_APP = """
import os
from pathlib import Path

import dotenv

dotenv.load_dotenv(override=True)
assert not [folder for folder in Path(__file__).resolve().parents if (folder / ".env").exists()]
assert "swordfish" not in str(os.environ) and not Path(".env").exists()
assert Path(__file__).with_name("page.txt").read_text() == "a page"

def create_app():
    def app(environ, start_response):
        start_response("401 Unauthorized", [])
        return []
    return app
"""
NO_START = "import gunicorn.workers.base as base\ndel base.Worker.init_signals\n"
NO_ANSWER = """
def moved(*_):
    raise AttributeError("this moved in the upgrade")

def post_worker_init(worker):
    import flask
    flask.Flask.wsgi_app = moved
"""


@pytest.fixture
def copy(project, tmp_path):
    """It has the shared project's environment."""
    ignore = shutil.ignore_patterns(".venv", ".postgres", "headroom_runtime", "loadtest")
    copy = shutil.copytree(project, tmp_path / "shop", ignore=ignore)
    (copy / ".venv").symlink_to(project / ".venv")
    return copy


def own_test(folder, **environ):
    return run([".venv/bin/pytest", "tests/test_serve.py"], folder, check=False, **environ)


def assert_passes(folder):
    result = own_test(folder)
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout


def test_it_passes_without_the_example_beside_a_running_service(
    project, framework, copy, tmp_path_factory
):
    app = copy / "src/shop/app.py"
    lines = app.read_text().splitlines(keepends=True)
    app.write_text("".join(line for line in lines if "example" not in line))
    (copy / "src/shop/routes/example.py").unlink()
    other = Serve(project, framework, tmp_path_factory.mktemp("other"))
    (copy / ".env").write_text(f"PORT={other.port}\nMAX_BODY_SIZE=not a size\n")
    try:
        other.start(WEB_CONCURRENCY=1)
        assert_passes(copy)
        assert other.get("/healthz").status == 200
    finally:
        other.close()


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
class TestOnFlask:
    def test_a_rewritten_app_finds_its_files_but_no_dotenv(self, copy):
        files = {"src/shop/app.py": REWRITTEN_APP, "src/shop/page.txt": "a page"}
        files["src/email.py"] = "raise SystemExit('this hid the standard library')"
        write(copy, files | {".env": "API_KEY=swordfish\n"})
        assert_passes(copy)

    def test_a_missing_nginx_is_named(self, copy, tmp_path):
        result = own_test(copy, PATH=str(tmp_path))
        assert result.returncode == 1 and "install it with `apt install nginx" in result.stdout

    @pytest.mark.parametrize(
        ("upgrade", "logged"),
        [(NO_START, "init_signals"), (NO_ANSWER, "moved in the upgrade")],
        ids=["start", "answer"],
    )
    def test_a_broken_worker_fails_it_with_the_log(self, copy, upgrade, logged):
        with (copy / "runtime/gunicorn.conf.py").open("a") as config:
            config.write(upgrade)
        result = own_test(copy)
        assert result.returncode == 1
        assert logged in result.stdout.partition("The end of the log of `serve`:\n")[2]


class TestWithADatabase:
    @pytest.fixture
    def project(self, shared_folder, framework):
        return installed(shared_folder, framework, "postgres")

    @pytest.mark.parametrize("has_conftest", [True, False])
    @pytest.mark.either_framework
    def test_it_has_a_migrated_one_that_is_not_that_of_dotenv(self, copy, has_conftest):
        (copy / ".env").write_text("DATABASE_URL=postgresql://app@127.0.0.1:1/real\n")
        test = copy / "tests/test_serve.py"
        text = test.read_text().replace("/no/such/path", "/books")
        test.write_text(text.replace("< 500", "== 200"))
        if not has_conftest:
            (copy / "conftest.py").unlink()
        assert_passes(copy)
