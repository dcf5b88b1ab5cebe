"""Each module knows its room."""

import subprocess
import sys

import pytest

PURE = "timetable histogram stalls tally result verdict search sizing units text messages"
PURE += " drill.judge drill.curve"
ENGINES = {"locust", "gevent", "geventhttpclient", "headroom.engine"}
EDGES = {"subprocess", "click", "rich", "headroom.fleet", "headroom.machine", "headroom.report"}


@pytest.mark.parametrize(
    ("modules", "forbidden"), [(PURE, ENGINES | EDGES), ("cli report.html", ENGINES)]
)
def test_modules_import_nothing_from_further_out(modules, forbidden):
    imports = ", ".join(f"headroom.{name}" for name in modules.split())
    program = f"import sys, {imports}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())

    assert "headroom.result" in loaded
    assert not loaded & forbidden
