"""Apps that serve no description, so that `make scenario` reads their routes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.projects import libraries
from tests.support.scenarios import assert_works, headroom

APIS = Path(__file__).parents[1] / "apis"
SERVE = """
import importlib, logging, sys, werkzeug.serving
logging.getLogger("werkzeug").setLevel(logging.ERROR)
app = importlib.import_module(sys.argv[1]).app
server = werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True)
print(server.port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def site(shared_folder, tmp_path):
    @contextmanager
    def site(module, **environ):
        """Gives its address, and a function that runs the command on it."""
        project = (
            f'project.name = "a"\ntool.headroom = {{app = "{module}:app", interface = "wsgi"}}'
        )
        (tmp_path / "pyproject.toml").write_text(project)
        environ |= {
            "PYTHONPATH": f"{APIS}:{libraries(shared_folder)}",
            "HEADROOM_DESCRIBE": f"{sys.executable} -m headroom_runtime.control.describe",
        }
        command = [sys.executable, "-c", SERVE, module]
        with subprocess.Popen(command, env=os.environ | environ, stdout=subprocess.PIPE) as server:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            try:
                yield (
                    url,
                    lambda *f: headroom(tmp_path, "scenario", url, *f, check=False, **environ),
                )
            finally:
                server.terminate()

    return site


def test_what_a_flask_view_reads_from_its_request_is_sent(site, tmp_path):
    with site("flask_forms") as (url, scenario):
        said = scenario("--writes").stdout

        assert "It covers 100% of the API's operations (4 of 4)" in said
        assert_works(tmp_path, url, said, seconds=1)


def test_djangos_own_login_form_works_and_its_catch_all_does_not_vanish(site, tmp_path):
    password = {"HEADROOM_PASSWORD": "HUSH hush"}
    with site("django_pages", FOLDER=str(tmp_path), **password) as (url, scenario):
        said = scenario("--login=ann").stdout
        assert "It logs in with the form at /accounts/login/" in said
        assert "  GET /private/\n" in said and "  GET /{path}\n" in said
        assert "--writes to sign up" not in scenario("-o", "stranger.py").stdout
        assert "GET /media/{name}: it takes any path, so only --traffic can say which" in said
        assert_works(tmp_path, url, said, seconds=2, **password)

        (tmp_path / "log").write_text('"GET /about/team/ HTTP/1.1" 200 5')
        said = scenario("--traffic=log").stdout
        assert "100.0%  GET /{path}" in said
        assert_works(tmp_path, url, said, file="scenario.py", seconds=1)


@pytest.mark.parametrize("setting", ["ALLOWED_HOSTS", "SECURE_SSL_REDIRECT"])
def test_a_setting_of_djangos_that_refuses_everything_is_named_once(site, tmp_path, setting):
    with site("django_pages", FOLDER=str(tmp_path), **{setting: "shop.example"}) as (_, scenario):
        result = scenario()

    assert result.returncode == 2 and result.stdout.count(setting) == 1
    assert "add data" not in result.stdout and not (tmp_path / "locustfile.py").exists()
