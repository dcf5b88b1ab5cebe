"""`adopt` reads the dependencies of Poetry and of Pipenv, and keeps their locked versions."""

import json
import tomllib

import pytest
from packaging.requirements import Requirement

from headroom_runtime.control.adoption.packages.origins import Origins
from headroom_runtime.control.adoption.packages.requirements import Requirements
from headroom_runtime.errors import ConfigError
from tests.support.files import write

PROJECT = '[project]\nname = "new"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = []\n'
POETRY = "[tool.poetry.dependencies]\n"


def poetry_lock(versions, **needs):
    return "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\n[package.dependencies]\n'
        + "".join(f'{each} = "*"\n' for each in needs.get(name.replace("-", "_"), ()))
        for name, version in versions.items()
    )


def pipenv_lock(**sections):
    return json.dumps(
        {
            section: {name: {"version": f"=={version}"} for name, version in versions.items()}
            for section, versions in sections.items()
        }
    )


def assert_same(found, expected):
    assert list(map(Requirement, found)) == list(map(Requirement, expected))


def test_poetrys_constraints_become_standard_ones(tmp_path):
    cases = {
        'caret = "^1.2.3"': ["caret>=1.2.3,<2.0.0"],
        'zero = "^0.0.3"': ["zero>=0.0.3,<0.0.4"],
        'tilde = "~1.2"': ["tilde>=1.2,<1.3"],
        'wild = "1.2.*"': ["wild==1.2.*"],
        'any = "*"': ["any"],
        'exact = "1.2"': ["exact==1.2"],
        'range = ">= 1, < 3, != 2.1"': ["range>=1,<3,!=2.1"],
        'either = "~1.2 || ^3"': ["either>=3,<4"],
        'locked = "~1.2 || ^3"': ["locked>=1.2,<1.3"],
        '"Dot.ted" = { version = "^2", extras = ["a", "b"] }': ["Dot.ted[a,b]>=2,<3"],
        'win = { version = "*", platform = "win32" }': ['win; sys_platform == "win32"'],
        'marked = { version = "*", markers = "os_name == \'nt\'" }': ['marked; os_name == "nt"'],
        'two = [{ version = "1", python = "<3.12" }, { version = "2", python = ">=3.12" }]': [
            'two==1; python_version < "3.12"',
            'two==2; python_version >= "3.12"',
        ],
        'spare = { version = "*", optional = true }': [],
        'python = "^3.12"': [],
    }
    text = POETRY + "\n".join(cases) + '\n[tool.poetry.group.test.dependencies]\npytest = "*"'
    files = {"pyproject.toml": "\ufeff" + text.replace("\n", "\r\n")}
    read = Requirements(write(tmp_path, files | {"poetry.lock": poetry_lock({"locked": "1.2.5"})}))

    assert_same(read.wanted, [line for lines in cases.values() for line in lines])
    assert read.left_out == ["the group test", "the optional spare"]
    with pytest.raises(ConfigError, match=r"python_version=3\.12"):
        read.check_python(write(tmp_path / "new", {"pyproject.toml": PROJECT}))


def test_pipenvs_entries_become_standard_ones(tmp_path):
    pipfile = """
        [packages]
        any = "*"
        app = { path = ".", editable = true }
        near = "~=1.2"
        more = { version = ">=2", extras = ["a"], markers = "os_name == 'nt'" }
        win = { version = "*", sys_platform = "== 'win32'" }
        [dev-packages]
        pytest = "*"
        [requires]
        python_version = "3.12"
    """
    read = Requirements(write(tmp_path, {"Pipfile": pipfile}))
    expected = ["any", "near~=1.2", 'more[a]>=2; os_name == "nt"', 'win; sys_platform == "win32"']
    assert_same(read.wanted, expected)
    assert (read.left_out, read.python) == (["dev-packages"], ">=3.12")


USED = {"python-dateutil": "2.8.2", "six": "1.15.0"}
POETRY_LOCK = poetry_lock(USED | {"idna": "2.10"}, python_dateutil=["six"])


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": POETRY + 'python-dateutil = "^2.8"', "poetry.lock": POETRY_LOCK},
        {
            "pyproject.toml": '[project]\ndependencies = ["python-dateutil (>=2.8,<3)"]',
            "poetry.lock": POETRY_LOCK,
        },
        {
            "Pipfile": '[packages]\npython_dateutil = "*"',
            "Pipfile.lock": "\ufeff" + pipenv_lock(default=USED, develop={"idna": "2.10"}),
        },
    ],
)
def test_the_locked_versions_are_installed_but_not_those_of_other_groups(tmp_path, files):
    new = write(tmp_path / "new", {"pyproject.toml": PROJECT.replace("[]", '["idna>=3"]')})
    read = Requirements(write(tmp_path / "old", files))
    read.add_to(new, Origins(read.declared, new, []))
    packages = tomllib.loads((new / "uv.lock").read_text())["package"]
    assert USED.items() <= {each["name"]: each["version"] for each in packages}.items()


def test_a_locked_version_that_no_longer_builds_is_blamed_on_the_lock_file(tmp_path):
    new = write(tmp_path / "new", {"pyproject.toml": PROJECT})
    lock = pipenv_lock(default={"markupsafe": "1.0"})
    files = {"Pipfile": '[packages]\nmarkupsafe = "*"', "Pipfile.lock": lock}
    read = Requirements(write(tmp_path / "old", files))
    with pytest.raises(ConfigError, match="lock file is too old"):
        read.add_to(new, Origins(read.declared, new, []))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pyproject.toml": POETRY + 'six = "newest"'}, "Poetry dependencies cannot be read: six"),
        ({"pyproject.toml": POETRY + 'six = "^1.16"', "poetry.lock": POETRY_LOCK}, "out of date"),
        ({"Pipfile": '[packages]\nsix = "^1"'}, "Pipfile: what it asks of six"),
        ({"Pipfile": "", "Pipfile.lock": "{"}, "Pipfile.lock cannot be read"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, files, cause):
    with pytest.raises(ConfigError, match=cause):
        Requirements(write(tmp_path, files))
