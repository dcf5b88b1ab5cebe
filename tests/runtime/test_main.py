"""`python -m headroom_runtime`, which a service's Makefile runs."""

import re
import sys

import pytest

from headroom_runtime.__main__ import MODULES
from tests.support.projects import ROOT, run

COMMAND = [sys.executable, "-m", "headroom_runtime"]


def test_it_has_just_the_commands_that_the_makefiles_run():
    rules = "".join(x.read_text() for x in (*ROOT.glob("{{*/Makefile"), *ROOT.glob("{{*/**/*.mk")))
    used = re.findall(r"(?:\$\(HEADROOM_RUNTIME\)|-m headroom_runtime) (\w+)", rules)
    assert set(used) == MODULES.keys()


@pytest.mark.parametrize("arguments", [[], ["serve"]])
def test_any_other_is_refused_with_the_list(arguments):
    result = run([*COMMAND, *arguments], ROOT, check=False)
    assert result.returncode == 2 and "beside|compare|" in result.stdout


def test_a_command_gets_its_arguments_and_gives_its_status():
    result = run([*COMMAND, "beside", "0", "server", "program"], ROOT, check=False)
    assert result.returncode == 2 and "0 is not a port" in result.stdout
