"""Serve an app to `headroom scenario`, and run what that wrote."""

import gzip
import json
import logging
import re
import sys
import threading
import tomllib
from contextlib import contextmanager
from pathlib import Path

from werkzeug.serving import make_server

from tests.support.projects import ROOT, run


def headroom(folder, *arguments, check=True, **environ):
    return run([Path(sys.executable).with_name("headroom"), *arguments], folder, check, **environ)


@contextmanager
def served(app, ssl_context=None):
    """A WSGI app, which gets its address as `url`."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=ssl_context)
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    app.url = f"http{'s' if ssl_context else ''}://127.0.0.1:{server.port}"
    try:
        yield app
    finally:
        server.shutdown()


def load(folder, url, *flags, file="locustfile.py", seconds=4, rate=100, **environ):
    """The result of a run in which no request fails."""
    limits = [f"--rate={rate}", f"--duration={seconds}s", "--warmup=0s", "--p99=9s"]
    arguments = ["check", url, "-f", file, *limits, "--max-errors=0%", "--json=r", *flags]
    output = headroom(folder, *arguments, check=False, **environ)
    assert (folder / "r").exists(), output.stdout
    result = json.loads((folder / "r").read_text())
    assert result["requests"] and result["failures"] == 0, output.stdout
    return result


def assert_works(folder, url, said, *flags, file="locustfile.py", **more):
    """The unedited file passes ruff, no request fails, and each listed route is reached."""
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["lint"]["select"]
    # The folder's own settings still say how imports are grouped.
    rules = [f"--select={','.join(ours)}", "--target-version=py311", "--no-cache", file]
    run([sys.executable, "-m", "ruff", "check", "--ignore=E501", *rules], folder)
    result = load(folder, url, *flags, file=file, **more)
    listed = re.findall(r"^ +(?:[\d.]+%  )?([A-Z]+ /[^:\n]*)$", said, re.M)
    reached = {" ".join(route["name"].split()) for route in result["routes"]}
    assert listed and {name.strip() for name in listed} == reached, reached
    return result


def everything_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    contents = ((gzip.decompress if p.suffix == ".gz" else bytes)(p.read_bytes()) for p in files)
    return b"\n".join(contents).decode(errors="replace")
