"""Each module knows its room."""

import subprocess
import sys

import pytest

from tests.support.projects import ROOT

PACKAGE = ROOT / "loadtest/src/headroom"
PURE = " ".join(
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
    for folder in ("analysis", "wire")
    for path in sorted((PACKAGE / folder).rglob("[a-z]*.py"))
)
ENGINES = {"locust", "gevent", "geventhttpclient", "headroom.engine"}
EDGES = {"subprocess", "click", "rich", "socket", "headroom.targets", "headroom.load"}


@pytest.mark.parametrize(
    ("modules", "forbidden"), [(PURE, ENGINES | EDGES), ("cli pod report.html.page", ENGINES)]
)
def test_modules_import_nothing_from_further_out(modules, forbidden):
    imports = ", ".join(f"headroom.{name}" for name in modules.split())
    program = f"import sys, {imports}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())

    assert "headroom.result" in loaded
    assert not loaded & forbidden
