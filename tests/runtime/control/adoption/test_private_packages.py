"""`adopt` takes each package from where the app took it, or refuses. `six` is a public name."""

import base64
import os
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest

from headroom_runtime.control.adoption.files import AppFiles
from headroom_runtime.control.adoption.packages.origins import Origins
from headroom_runtime.control.adoption.packages.requirements import Requirements
from headroom_runtime.errors import ConfigError
from headroom_runtime.tooling.uv import public_index
from tests.support.files import wheel, write
from tests.support.projects import commit, contents, git

PROJECT = '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {}\n'
APP = PROJECT.format("old", ["six"])
UV_INDEX = '[[tool.uv.index]]\nname = "ours"\nurl = "HOST/private"\n'
POETRY_INDEX = '[[tool.poetry.source]]\nname = "ours"\nurl = "HOST/private"\n'
WHEEL = "wheels/six-0.1-py3-none-any.whl"
LOGIN = "Basic " + base64.b64encode(b"ada:sword/fish").decode()


class Indexes(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.path.startswith("/locked") and self.headers["Authorization"] != LOGIN:
            return self.send_error(404)  # as some hosts answer a stranger
        return super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexes")
    for index, version in {"private": "0.1", "locked": "0.1", "mirror": "9"}.items():
        wheel(folder / index / "six", "six", version)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Indexes, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def add(host, tmp_path):
    """Adds an app's requirements to a bare project, and gives the source of `six` in its lock."""
    old, new = tmp_path / "old", tmp_path / "new"
    for folder in (old, new):
        wheel(folder / "wheels", "six", "0.1")
    wheel(tmp_path / "shared wheels", "six", "0.1")

    def filled(text):
        text = text.replace("@HOST", f"@{host}").replace("HOST", f"http://{host}")
        return text.replace("PUBLIC", public_index()).replace("TOP", tmp_path.as_uri())

    def add(files, own="", **environ):
        write(new, {"pyproject.toml": PROJECT.format("new", []) + "[tool.uv]\n" + filled(own)})
        write(old, {name: filled(text) for name, text in files.items()})
        with mock.patch.dict(os.environ, {name: filled(x) for name, x in environ.items()}):
            requirements = Requirements(old)
            add.origins = Origins(requirements.declared, new, AppFiles(old).wanted)
            requirements.add_to(new, add.origins)
        packages = tomllib.loads((new / "uv.lock").read_text())["package"]
        (source,) = (each["source"] for each in packages if each["name"] == "six")
        return next(iter(source.values())).replace(f"http://{host}", "HOST")

    return add


def listed(text):
    return {"requirements.txt": text}


@pytest.mark.parametrize(
    "files",
    [
        listed("six\n--extra-index-url HOST/private"),
        listed("\ufeff-iHOST/private # ours\r\n--trusted-host 127.0.0.1\r\nsix\r\n"),
        listed("--index-url=HOST/private\n--extra-index-url PUBLIC/\nsix"),
        listed("--extra-index-url PUBLIC\n--extra-index-url HOST/private\nsix"),
        listed("--index-url HOST/private\n--extra-index-url HOST/empty\nsix"),
        listed("-r more/a.txt") | {"more/a.txt": "-c b.txt\nsix", "more/b.txt": "-i HOST/private"},
        listed("six") | {"pip.conf": "[global]\nextra-index-url =\n  HOST/private"},
        listed("six") | {"uv.toml": 'extra-index-url = ["HOST/private"]'},
        listed("six") | {"Pipfile": '[[source]]\nname = "ours"\nurl = "HOST/private"'},
        {"pyproject.toml": APP + UV_INDEX + '[[tool.uv.index]]\nurl = "HOST/mirror"'},
        {"pyproject.toml": APP + UV_INDEX + 'explicit = true\n[tool.uv.sources]\nsix.index="ours"'},
        {"pyproject.toml": APP + UV_INDEX.replace("uv.index", "pdm.source")},
        {
            "pyproject.toml": APP + POETRY_INDEX + 'priority = "explicit"\n'
            '[tool.poetry.dependencies]\nSix = { source = "ours" }'
        },
        {
            "pyproject.toml": POETRY_INDEX + 'priority = "explicit"\n'
            '[tool.poetry.dependencies]\nSix = { version = "^0.1", source = "ours" }'
        },
        {"pyproject.toml": POETRY_INDEX + '[tool.poetry.dependencies]\nsix = "*"'},
        {
            "Pipfile": '[[source]]\nname = "pypi"\nurl = "PUBLIC"\n'
            '[[source]]\nname = "ours"\nurl = "HOST/private"\n'
            '[packages]\nsix = { version = "*", index = "ours" }'
        },
    ],
)
def test_an_index_carries_over_and_comes_before_the_public_one(add, files):
    assert add(files) == "HOST/private"


def test_pips_own_settings_count_and_uvs_default_does_not_beat_them(add):
    environ = {"PIP_INDEX_URL": "HOST/private", "UV_DEFAULT_INDEX": "HOST/mirror"}
    assert add(listed("six"), **environ) == "HOST/private"


@pytest.mark.parametrize(
    ("files", "place", "is_for_the_image"),
    [
        (listed("-f wheels\nsix"), "wheels", True),
        (listed("--no-index --find-links=./wheels\nsix"), "wheels", True),
        (listed("-f wheels\nsix") | {".gitignore": "*.whl"}, "../old/wheels", False),
        (listed("-f '../shared wheels'\nsix"), "../shared wheels", False),
        (listed("wheels/six-0.1-py3-none-any.whl"), "wheels/six-0.1-py3-none-any.whl", True),
        (listed("six @ TOP/old/wheels/six-0.1-py3-none-any.whl"), "wheels/six-0.1-py3", True),
        (listed("six @ TOP/shared%20wheels/six-0.1-py3-none-any.whl"), "../shared wheels", False),
        (
            {"pyproject.toml": f'[tool.poetry.dependencies]\nsix.path = "{WHEEL}"'},
            "wheels/six-0.1-py3",
            True,
        ),
        ({"Pipfile": f'[packages]\nsix.file = "{WHEEL}"'}, "wheels/six-0.1-py3", True),
        (
            listed("-c pins.txt\nidna") | {"pins.txt": "six @ ./wheels/six-0.1-py3-none-any.whl"},
            "wheels/six-0.1-py3",
            True,
        ),
        (
            {
                "pyproject.toml": APP + "[tool.uv.sources]\nsix = { workspace = true }",
                "../pyproject.toml": 'tool.uv.workspace = { members = ["old", "lib*"] }',
                "../library/pyproject.toml": PROJECT.format("six", []),
            },
            "../library",
            False,
        ),
    ],
)
def test_a_folder_carries_over_and_is_known_to_be_in_the_images_reach_or_not(
    add, files, place, is_for_the_image
):
    assert add(files).startswith(place)
    (known,) = add.origins.inside if is_for_the_image else add.origins.outside
    assert known.startswith(place)


def test_a_source_in_git_carries_over(add, tmp_path):
    digest = commit(write(tmp_path / "fork", {"pyproject.toml": PROJECT.format("six", [])}))
    source = f'[tool.uv.sources]\nsix = {{ git = "TOP/fork", rev = "{digest}" }}'
    assert add({"pyproject.toml": APP + source}).endswith(f"/fork?rev={digest}#{digest}")


@pytest.mark.parametrize("manager", ["poetry", "pipenv"])
def test_a_branch_stays_at_its_locked_commit(add, tmp_path, manager):
    fork = write(tmp_path / "fork", {"pyproject.toml": PROJECT.format("six", [])})
    digest = commit(fork)
    git(fork, "checkout", "--quiet", "-b", "ours")
    commit(write(fork, {"later": ""}))
    files = {
        "poetry": {
            "pyproject.toml": '[tool.poetry.dependencies]\nsix = {git="TOP/fork", branch="ours"}',
            "poetry.lock": '[[package]]\nname = "six"\nversion = "1"\n[package.source]\n'
            f'type = "git"\nurl = "TOP/fork"\nresolved_reference = "{digest}"',
        },
        "pipenv": {
            "Pipfile": '[packages]\nsix = { git = "git+TOP/fork", ref = "ours" }',
            "Pipfile.lock": f'{{"default": {{"six": {{"ref": "{digest}"}}}}}}',
        },
    }
    assert add(files[manager]).endswith(f"#{digest}")


def test_poetrys_url_and_its_conditions_carry_over(add):
    url = "HOST/private/six/six-0.1-py3-none-any.whl"
    entries = f'{{url = "{url}", python = ">=3.11"}}, {{version = "1.16.0", python = "<3.11"}}'
    assert add({"pyproject.toml": f"[tool.poetry.dependencies]\nsix = [{entries}]"}) == url


@pytest.mark.parametrize(
    "line",
    [
        "--extra-index-url http://ada:sword%2Ffish@HOST/locked\nsix",
        "--extra-index-url http://ada:${TOKEN}@HOST/locked\nsix",
        "six @ http://ada:swordfish@HOST/private/six/six-0.1-py3-none-any.whl",
    ],
)
def test_a_login_is_saved_nowhere(add, line, tmp_path, capsys):
    assert add(listed(line), TOKEN="sword%2Ffish").startswith("HOST/")
    saved = contents(tmp_path / "new")
    assert "fish" not in f"{saved} {capsys.readouterr()} {add.origins.remote}"


def test_the_order_in_this_project_settles_which_index_wins(add):
    own = UV_INDEX + '[[tool.uv.index]]\nurl = "HOST/mirror"'
    assert add(listed("-i HOST/private\n--extra-index-url HOST/mirror\nsix"), own) == "HOST/private"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (listed("-i HOST/empty\nsix"), "first of its indexes"),
        (listed("--no-index\n-f wheels\nsix\nidna"), "first of its indexes"),
        (listed("--no-index\nsix"), "no --find-links folder"),
        (listed("--extra-index-url ./index\nsix"), "which has none"),
        (listed("--extra-index-url http://ada:${UNSET}@HOST/locked\nsix"), "_PASSWORD"),
        (listed("--extra-index-url ${UNSET}\nsix"), "UNSET"),
        (listed("--extra-index-url HOST/private?key=swordfish\nsix"), "may hold a secret"),
        (listed("--extra-index-url HOST/swordfish0A1B2C3D/simple\nsix"), "may hold a secret"),
        (listed("--extra-index-url http://ada:sword/fish@HOST/\nsix"), "may hold a secret"),
        (listed("-i HOST/private\n--extra-index-url HOST/mirror\nsix"), "different packages"),
        (listed("-r http://ada:swordfish@HOST/more.txt"), "includes a URL"),
        (listed("six==1.17.0 \\\n  --hash=sha256:" + "0" * 64), "hashes show"),
        (listed("six") | {"Dockerfile": "RUN pip install -i $INDEX six"}, "Dockerfile gives"),
        (
            listed("six")
            | {"uv.lock": '[[package]]\nname = "six"\nsource.registry = "HOST/private"'},
            "its lock file",
        ),
    ],
)
def test_what_cannot_be_carried_over_is_refused_without_its_secret(add, files, cause, capsys):
    with pytest.raises(ConfigError, match=cause) as refusal:
        add(files)
    assert "fish" not in f"{refusal.value} {capsys.readouterr()}"


def test_a_variable_that_would_put_another_index_first_is_refused(add):
    with pytest.raises(ConfigError, match="UV_INDEX would override"):
        add(listed("-i HOST/private\nsix"), UV_INDEX="HOST/mirror")
