"""`cookiecutter-headroom`: its help, its replays and its refusals."""

import sys
from pathlib import Path

import pytest

from tests.support.projects import ROOT, contents, run

COMMAND = Path(sys.executable).with_name("cookiecutter-headroom")


@pytest.fixture
def command(tmp_path):
    return lambda *arguments: run([COMMAND, *arguments], tmp_path, False, HOME=str(tmp_path / "h"))


def test_the_command_has_its_own_help_and_version(command):
    usage = command("--help").stdout
    assert usage.startswith("Usage: cookiecutter-headroom [OPTIONS] [EXTRA_CONTEXT]...")
    assert "--replay-file" in usage and "python_version" in usage
    assert command("--version").stdout.startswith("cookiecutter-headroom, version ")


def test_the_command_replays_and_keeps_files_as_cookiecutter_does(command, tmp_path):
    assert command("framework=fastapi", "-o", "one", "--no-input").returncode == 0
    first = contents(tmp_path / "one")
    assert b"fastapi" in first["my-service/pyproject.toml"]

    (tmp_path / "one/my-service/Makefile").write_text("mine")
    (tmp_path / "one/my-service/pyproject.toml").unlink()
    assert command("--replay", "-o", "one").returncode == 1
    assert command("--replay", "-o", "one", "-f", "-s").returncode == 0
    assert contents(tmp_path / "one") == first | {"my-service/Makefile": b"mine"}

    (saved,) = tmp_path.glob("h/.cookiecutter_replay/*.json")
    (tmp_path / "notepad.txt").write_text(saved.read_text(), encoding="utf-16")
    assert command("--replay-file", "notepad.txt", "-o", "two").returncode == 0
    assert contents(tmp_path / "two") == first


@pytest.mark.parametrize(
    ("argument", "status", "cause"),
    [
        ("framwork=fastapi", 2, "'framwork'; try framework"),
        ("--checkout=v1", 2, "holds one template"),
        ("framework=django", 1, "the choices are"),
        ("project_name=json", 1, "standard library"),
        ("description=50{% off", 1, "{% raw %}"),
        ("--config-file=missing.yaml", 1, "missing.yaml does not exist"),
        ("--replay-file=missing.json", 1, "missing.json"),
        (f"--replay-file={ROOT}/LICENSE", 1, "LICENSE is not JSON"),
        (f"--replay-file={ROOT}/cookiecutter.json", 1, 'under "cookiecutter"'),
    ],
    ids=lambda value: str(value).replace(str(ROOT), ""),
)
def test_the_command_names_the_cause_without_a_traceback(
    command, tmp_path, argument, status, cause
):
    refusal = command("--no-input", argument)
    assert refusal.returncode == status
    assert cause in refusal.stdout and "Traceback" not in refusal.stdout
    assert {path.name for path in tmp_path.iterdir()} <= {"h"}
