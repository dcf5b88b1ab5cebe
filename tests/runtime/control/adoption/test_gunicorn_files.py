"""`adopt` carries over or names each setting of an app's own gunicorn.conf.py."""

from pathlib import Path

import pytest
from gunicorn.config import KNOWN_SETTINGS

from headroom_runtime.config import env_file
from headroom_runtime.control.adoption.files import AppFiles
from headroom_runtime.control.adoption.settings.gunicorn_files import GunicornFiles
from headroom_runtime.project import find_project
from tests.support.files import write

CONF = "gunicorn.conf.py"


@pytest.fixture
def carry(tmp_path, monkeypatch):
    """Gives what is printed."""

    def carry(files, interface="wsgi", own=""):
        project = f'[tool.headroom]\napp = "app:app"\ninterface = "{interface}"\n{own}'
        monkeypatch.chdir(write(tmp_path / "new", {"pyproject.toml": project}))
        old = write(tmp_path / "old", {"app.py": ""} | files)
        carry.files = GunicornFiles(old, AppFiles(old).wanted, "app:app")
        return "\n".join(carry.files.carry_over())

    return carry


def test_every_setting_and_hook_that_gunicorn_has_is_named(carry):
    names = [setting.name for setting in KNOWN_SETTINGS]
    said = carry({CONF: "\n".join(f"{name} = compute('swordfish')" for name in names)})
    assert [name for name in names if f"\n  {name}: not carried over; " not in said] == []
    assert "swordfish" not in said and not find_project().defaults


@pytest.mark.parametrize(
    ("text", "interface", "expected"),
    [
        ("\ufeffworkers = 3 # few\r\n", "wsgi", {"WEB_CONCURRENCY": "3"}),
        ("workers: int = 3\nif cloud:\n    workers = 9", "wsgi", {}),
        ("workers = 0", "wsgi", {}),
        ("workers = '1\"\\n[evil]'", "wsgi", {}),
        ("threads = 8", "wsgi", {"WORKER_MODEL": "threads", "APP_THREADS": "8"}),
        ("threads = 8", "asgi", {}),
        ("threads = 8\nworker_class = 'gevent'", "wsgi", {}),
        ("worker_class = 'gthread'", "wsgi", {"WORKER_MODEL": "threads"}),
        ("timeout = 120", "asgi", {"REQUEST_TIMEOUT": "120s"}),
        ("timeout = 0", "wsgi", {}),
        ("preload_app = True", "wsgi", {"PRELOAD": "true"}),
    ],
)
def test_a_plain_value_with_an_equivalent_is_saved(carry, text, interface, expected):
    said = carry({CONF: text}, interface)
    assert find_project().defaults == expected
    assert ("saved as" if expected else "not carried over") in said


def test_the_projects_own_setting_stays(carry):
    said = carry({CONF: "workers = 3"}, own="[tool.headroom.defaults]\nWEB_CONCURRENCY = 2")
    assert "workers: not carried over" in said
    assert find_project().defaults == {"WEB_CONCURRENCY": "2"}


def test_its_variables_go_to_dotenv_as_text_and_are_not_shown(carry, tmp_path):
    write(tmp_path / "new", {".env": "MINE=kept"})
    entries = ['MODE=a "fish" # $x=1', "MINE=fish", "ODD=fish'\nPORT=1", "REFERS=${fish}"]
    said = carry({CONF: f"raw_env = {entries!r}"})
    assert env_file.read(Path(".env")) == {"MINE": "kept", "MODE": 'a "fish" # $x=1'}
    assert "runs: MODE; not carried over, so set by hand: MINE, ODD, REFERS" in said
    assert "fish" not in said


def test_hooks_and_other_code_are_named(carry):
    text = "import os\nfrom hooks import on_exit\nos.environ['A'] = '1'\npatch_all()\n"
    said = carry({CONF: text + "def post_fork(server, worker):\n    timeout = connect()"})
    assert "on_exit: not carried over; this hook" in said and "post_fork: not carried" in said
    assert "does not run, at line 3, 4" in said and "timeout" not in said


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("gunicorn_config.py", {}),
        ("deploy/gunicorn.py", {}),
        ("gunicorn/prod.py", {}),
        ("etc/gunicorn.conf", {}),
        ("server.py", {"Procfile": "web: gunicorn -c server.py app:app"}),
        ("conf/web.py", {"run.sh": "exec gunicorn \\\n  --config=python:conf.web app:app"}),
        ("web.py", {"Dockerfile": 'CMD ["gunicorn", "-c", "/srv/web.py"]', CONF: "workers = 9"}),
    ],
)
def test_the_file_is_found_under_other_names_and_is_not_copied(carry, name, others):
    said = carry({name: "workers = 1"} | others)
    assert find_project().defaults == {"WEB_CONCURRENCY": "1"}
    assert Path(name) in carry.files.left_behind
    assert ("the options that gunicorn is given in" in said) == bool(others)


def test_of_several_files_none_is_chosen_and_one_that_the_app_imports_is_copied(carry):
    files = {"gunicorn_dev.py": "workers = 1", "gunicorn_prod.py": "workers = 4"}
    files |= {"app.py": "from gunicorn_prod import workers", "gunicorn_app.py": "app = make()"}
    assert carry(files).count("workers: not carried over") == 2
    assert carry.files.left_behind == {Path("gunicorn_dev.py")}
