"""The changes that a new user makes first."""

import shutil
import tomllib

import pytest

from tests.support.projects import installed, run
from tests.support.serving import Serve


@pytest.fixture(scope="module")
def project(shared_folder):
    return installed(shared_folder, "flask")


@pytest.fixture
def with_required_setting(project, tmp_path):
    Serve(project, "flask", tmp_path).close()  # for the files that `serve` needs
    package = shutil.copytree(project / "src/shop", tmp_path / "shop")
    text = (package / "settings.py").read_text()
    text = text.replace("    greeting:", "    prices_url: str\n    token: str\n    greeting:")
    (package / "settings.py").write_text(text)
    return tmp_path


def test_a_setting_with_no_default_passes_mypy(project, with_required_setting):
    run([project / ".venv/bin/mypy", "shop/settings.py"], with_required_setting)


def test_a_missing_setting_is_named_in_plain_text_without_the_others_values(
    project, with_required_setting
):
    trial = [project / ".venv/bin/python", "-m", "headroom_runtime.trial", "true"]
    result = run(trial, with_required_setting, False, TOKEN="swordfish", WEB_CONCURRENCY="1")
    assert result.returncode == 2
    assert "\n    prices_url\n" in result.stdout
    assert "swordfish" not in (with_required_setting / "capacity.log").read_text()


def test_the_http_client_that_is_at_hand_in_development_is_in_production_too(project):
    needs = tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"]
    assert "httpx2" in needs
