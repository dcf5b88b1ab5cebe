"""Run what `headroom scenario` wrote."""

import json
import re
import sys
from pathlib import Path

from tests.support.projects import ROOT, run


def headroom(folder, *arguments, check=True):
    return run([Path(sys.executable).with_name("headroom"), *arguments], folder, check)


def assert_works(folder, url, said, *flags, file="locustfile.py", seconds=4):
    """The unedited file passes ruff, no request fails, and each listed route is reached."""
    rules = [f"--config={ROOT}/pyproject.toml", "--no-cache", file]
    run([sys.executable, "-m", "ruff", "check", "--ignore=E501", *rules], folder)
    load = ["--rate=100", f"--duration={seconds}s", "--warmup=0s", "--p99=9s", "--max-errors=0%"]
    output = headroom(folder, "check", url, "-f", file, *load, "--json=r", *flags, check=False)
    assert (folder / "r").exists(), output.stdout
    result = json.loads((folder / "r").read_text())
    assert result["failures"] == 0, output.stdout
    listed = re.findall(r"^ +(?:[\d.]+%  )?([A-Z]+ /[^:\n]*)$", said, re.M)
    reached = {" ".join(route["name"].split()) for route in result["routes"]}
    assert listed and {name.strip() for name in listed} == reached, reached
