"""What scripts/install-conda-tools.sh installs."""

import json
import os
import shutil

import pytest

from tests.support.projects import ROOT, run

NEWEST = ROOT / ".tools/newest"


def need(program):
    if not shutil.which(program):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{program} is missing; install micromamba, and `make test` fetches the rest")


def newest_activated():
    """The variables of a shell in which conda-forge's newest Python and nginx are activated."""
    need("micromamba")
    need(NEWEST / "bin/python")
    dump = "import json, os; print(json.dumps(dict(os.environ)))"
    output = run(["micromamba", "run", "-p", NEWEST, "python", "-c", dump], ROOT).stdout
    return json.loads(output.splitlines()[-1]) | {"UV_PYTHON": str(NEWEST / "bin/python")}
