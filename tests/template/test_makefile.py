import re

from tests.support.projects import ROOT


def test_no_simple_command_needs_the_path_that_the_makefile_exports():
    """macOS's make runs a line with no shell syntax itself, from the PATH that it began with."""
    recipes = re.findall(r"^\t@?(.*)", (ROOT / "Makefile").read_text(), re.M)
    simple = [line for line in recipes if not re.search(r"[|;&<>'\"]|^\$\(", line)]
    programs = {line.split()[0] for line in simple}
    assert {program for program in programs if "/" not in program} == {"env"}
