"""Run uv, and read the files that it keeps."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from headroom_runtime.errors import ConfigError
from headroom_runtime.project import read_toml


def uv(root: Path, *arguments: str) -> str:
    """What it complained of, if it failed."""
    done = subprocess.run(["uv", "--quiet", *arguments], cwd=root, capture_output=True, text=True)
    return (done.stderr.strip() or "uv failed") if done.returncode else ""


def sync(root: Path, problem: str, *flags: str) -> None:
    if complaint := uv(root, "sync", *flags):
        print(complaint, file=sys.stderr)
        raise ConfigError(f"nothing was changed, as {problem}")


@cache
def public_index() -> str:
    """The one that uv uses when nothing is configured."""
    command = ["uv", "pip", "compile", "--no-config", "--no-header", "--emit-index-url", "-"]
    command += ["--python", sys.executable]
    environ = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    done = subprocess.run(command, input="", env=environ, capture_output=True, text=True)
    if done.returncode:
        raise ConfigError(f"uv cannot name its default index: {done.stderr.strip()}")
    return done.stdout.split()[-1]


def toml_or_empty(path: Path) -> dict[str, Any]:
    return read_toml(path) if path.is_file() else {}


def table(document: dict[str, Any], name: str) -> Any:
    """Such as `tool.uv.sources`. Empty if it is missing."""
    for key in name.split("."):
        document = document.get(key, {})
    return document


def as_toml(header: str, values: dict[str, Any]) -> str:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
    return "\n".join(["", header, *lines, ""])


def name_of(requirement: str) -> str:
    return re.sub(r"[._]", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()
