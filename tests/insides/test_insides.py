"""insides.toml is complete, and all that it lists is still there."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.projects import ROOT

LIST = Path(__file__).with_name("insides.toml")


def complaints(listed, *package):
    program = [sys.executable, Path(__file__).with_name("scan.py"), listed, *package]
    environ = os.environ | {"LOCUST_SKIP_MONKEY_PATCH": "1"}
    return json.loads(subprocess.check_output(program, env=environ))


def test_the_insides_that_we_build_on_are_still_there():
    """An override whose original has moved does nothing, and raises no error."""
    assert complaints(LIST) == []


@pytest.mark.parametrize("package", ["runtime/headroom_runtime", "loadtest/src/headroom"])
def test_every_private_name_and_patch_is_listed(package):
    assert complaints(LIST, ROOT / package) == []


def test_an_inside_that_is_unlisted_or_gone_would_be_noticed(tmp_path):
    (listed := tmp_path / "insides.toml").write_text('["queue:Queue"]\nprivate = ["_put", "_gone"]')
    (package := tmp_path / "made_up").mkdir()
    (package / "module.py").write_text(
        "import json, queue\n"
        "from argparse import _StoreAction\n"
        "class Ours(queue.Queue):\n"
        "    def _put(self, item): self._own = json._default_encoder\n"
        "    def _get(self): json.loads = self._own\n"
    )
    assert complaints(listed) == ["queue:Queue no longer has _gone"]
    names = [line.split()[0] for line in complaints(listed, package)]
    assert names == ["_StoreAction", "_default_encoder", "_get", "loads"]
