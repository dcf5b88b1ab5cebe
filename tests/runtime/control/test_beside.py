"""A server for tests and load, started from the place that the capacity guide names."""

import re
import shutil

import pytest

from benchmarks.stacks import free_port
from headroom_runtime.serve.startup.preflight import is_listening
from tests.support.projects import ROOT, run

pytestmark = pytest.mark.parametrize("framework", ["flask"], indirect=True)

TEST = """
import os, urllib.request

def test_the_stub_answers():
    assert b"Makefile" in urllib.request.urlopen(os.environ["STUB_URL"]).read()
"""


@pytest.fixture
def make(project, tmp_path):
    """Gives the guide's example this server, in a folder that borrows the shared environment."""
    example = re.search(r"```make\n(.*?)```", (ROOT / "docs/capacity.md").read_text(), re.S)[1]
    shutil.copy(project / "Makefile", tmp_path)
    (tmp_path / "test_stub.py").write_text(TEST)
    (tmp_path / ".venv").symlink_to(project / ".venv")
    (tmp_path / "make").mkdir()

    def make(port, server, *goals):
        text = example.replace("REDIS_URL := redis", "STUB_URL := http").replace("6390", str(port))
        (tmp_path / "make/stub.mk").write_text(re.sub("'.*'", f"'{server}'", text))
        return run(["make", "--old-file=install", *goals], tmp_path, check=False)

    return make


def test_it_is_started_and_stopped_with_all_that_it_started(make):
    port = free_port()
    result = make(port, f"cd . && .venv/bin/python -m http.server -b 127.0.0.1 {port}", "test")
    assert result.returncode == 0 and "1 passed" in result.stdout
    assert not is_listening("127.0.0.1", port)
    for goal in ("dev", "serve", "capacity", "find", "compare"):
        assert f"beside {port} 'stub'" in make(port, "stub", "-n", goal).stdout
    assert "beside" not in make(port, "stub", "-n", "capacity", "URL=http://127.0.0.1").stdout


def test_one_that_does_not_start_is_named(make):
    result = make(port := free_port(), "no-such-server", "test")
    assert f"`no-such-server` exited with 127 before it opened port {port}" in result.stdout
    assert result.returncode and "passed" not in result.stdout
