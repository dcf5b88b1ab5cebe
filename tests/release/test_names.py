"""The names that the manual shows can still be imported, run, and called as they were released."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from inspect import Parameter
from pathlib import Path

import pytest

from tests.support.cruft import change
from tests.support.projects import ENVIRON, ROOT

PACKAGES = ("runtime", "loadtest/src")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def read(root, *patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in root.glob(pattern))


def manual(root):
    """The pages, and the code that a service starts with, which is their longest sample."""
    return read(root, "*/README.md", "docs/*.md", "{{*/**/*.py")


def shown_names(root):
    text = manual(root)
    rows = re.findall(r"(?m)^\| `(headroom\w*\.[\w.]+)` \| (`.+?) \|", text)
    imports = re.findall(r"(?m)^ *from (headroom\w*\.[\w.]+) import (.+)", text)
    names = {
        f"{module}.{name}" for module, names in rows + imports for name in re.findall(r"\w+", names)
    }
    in_settings = r'(?m)(?:^migrate = "|^extensions = \["|-p )(headroom_runtime[\w.:]+)'
    return names | set(re.findall(in_settings, read(root, "{{*/pyproject.toml")))


def scripts(root):
    files = (root / folder / "pyproject.toml" for folder in (".", "runtime", "loadtest"))
    return {
        name for file in files for name in tomllib.loads(file.read_text())["project"]["scripts"]
    }


def signatures(root, names, words):
    folders = ":".join(str(root / folder) for folder in PACKAGES)
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("signatures.py")],
        input=json.dumps({"names": sorted(names), "words": words}).encode(),
        env=ENVIRON | {"PYTHONPATH": folders},
    )
    return json.loads(output)


def takes_every_call(old, new):
    """Each is a list of (name, kind, whether it is required)."""
    positional = [name for name, kind, _ in old if kind in POSITIONAL]
    if [name for name, kind, _ in new if kind in POSITIONAL][: len(positional)] != positional:
        return False
    was_required, is_required = ({name for name, _, must in each if must} for each in (old, new))
    had, has = ({(name, kind) for name, kind, _ in each} for each in (old, new))
    return is_required <= was_required and had <= has


@pytest.fixture(scope="module")
def broken_in(released):
    """Gives the released names that the code under a folder does not honour."""
    names = shown_names(released)
    words = re.findall(r"(?:\)|pool|Settings)\.([a-z]\w*)", manual(released))  # of their members
    promised = signatures(released, names, words)
    assert promised.keys() >= names

    def find(root):
        found = signatures(root, names, words)
        return {
            name
            for name, old in promised.items()
            if name not in found
            or (old is not None and not takes_every_call(old, found[name] or []))
        }

    return find


def test_no_released_name_or_parameter_is_lost(broken_in):
    assert not broken_in(ROOT)


def test_a_lost_name_or_parameter_would_be_noticed_unless_it_is_internal(
    broken_in, released, tmp_path
):
    for folder in PACKAGES:
        shutil.copytree(released / folder, tmp_path / folder)
    for file, old, new in [
        ("runtime/headroom_runtime/postgres/local.py", r"def scratch\(", "def temporary("),
        ("runtime/headroom_runtime/postgres/settings.py", r"load\(cls", "load(cls, root"),
        ("runtime/headroom_runtime/postgres/settings.py", r"parameters\(self", r"\g<0>, new=1"),
        ("runtime/headroom_runtime/postgres/sync_pool.py", "WAITS =", "_WAITS ="),
        ("loadtest/src/headroom/result.py", r"def read\(file", "def read(path"),
    ]:
        change(tmp_path / file, old, new)
    assert broken_in(tmp_path) == {
        "headroom_runtime.postgres.local.scratch",
        "headroom_runtime.postgres.settings.DatabaseSettings.load",
        "headroom.result.read",
    }


def test_the_names_that_todays_manual_shows_exist():
    names = shown_names(ROOT)
    assert signatures(ROOT, names, []).keys() >= names


def test_no_script_is_lost(released):
    assert scripts(ROOT) >= scripts(released) >= {"serve", "headroom"}


def test_every_module_that_the_released_makefiles_run_is_still_a_program(released):
    rules = read(released, "{{*/Makefile", "{{*/**/*.mk")
    rules = rules.replace("$(DATABASE).", "-m headroom_runtime.postgres.")
    modules = set(re.findall(r"-m (headroom_runtime[\w.]+)", rules))
    assert {"headroom_runtime.trial", "headroom_runtime.postgres.development"} <= modules
    for module in modules:
        path = ROOT / "runtime" / module.replace(".", "/")
        is_package = (path / "__main__.py").exists()
        assert is_package or '__name__ == "__main__"' in path.with_suffix(".py").read_text()
