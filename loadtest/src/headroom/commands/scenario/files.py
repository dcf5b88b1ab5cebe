"""Chooses where the locustfile goes, and writes it and what belongs beside it."""

import gzip
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from headroom.errors import CannotRun

VALUES_FOLDER = "scenario-values"


def free_place(given: Path | None, in_use: Path | None, toml: Path | None) -> Path:
    usual = [in_use or Path("locustfile.py"), (toml.parent if toml else Path()) / "scenario.py"]
    for path in [given] if given else usual:
        if not os.access(path.parent, os.W_OK):
            raise CannotRun(f"cannot write {path}: its folder is missing, or is read-only")
        if not os.path.lexists(path):
            return path
    raise CannotRun(f"{path} exists, and is never overwritten; move it, or name another with -o")


def write_values(values: dict[str, Any], locustfile: Path) -> Path:
    """Into a folder that git ignores. The name is the content's, so no other file's are lost."""
    content = gzip.compress(json.dumps(values).encode(), compresslevel=6, mtime=0)
    folder = locustfile.parent / VALUES_FOLDER
    path = folder / f"{locustfile.stem}-{hashlib.sha256(content).hexdigest()[:8]}.json.gz"
    try:
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text(
            "# These come from real traffic, and may be personal.\n*\n"
        )
        path.touch(mode=0o600)
        path.write_bytes(content)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror}") from None
    return path


def write_code(code: str, path: Path) -> None:
    """Tidied by ruff, with the settings of the project that it is written into."""
    for command in (["check", "--fix-only", "--select=I,F401,F541", "--no-show-fixes"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--no-cache", f"--stdin-filename={path}"]
        done = subprocess.run(ruff, input=code, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise CannotRun(f"ruff cannot format {path}: {done.stderr}")
        code = done.stdout
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(code)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror}") from None
