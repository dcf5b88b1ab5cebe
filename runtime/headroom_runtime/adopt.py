"""Bring an existing app into this project: its files, its dependencies, and its place in the image.

Nothing here is replaced, and the app's own folder is only read.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from headroom_runtime import parsers
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import Project, find_project

# Tools' files at the top, and what is built or fetched at any depth.
NOT_THE_APP = re.compile(
    r"\..*|requirements[^/]*\.(txt|in)|[^/]*\.lock|setup\.(py|cfg)"
    r"|(.*/)?(__pycache__|node_modules|[^/]*\.egg-info)/.*"
)
SECRET = re.compile(r".*\.(env|key|pem)|\.env\..*")
NOT_FOR_THE_IMAGE = re.compile(r"src|docs?|tests?|.*\.md")
FRAMEWORKS = {"wsgi": "flask", "asgi": "fastapi"}
PROBE = re.compile(rb"/(health|ready)z\b")
APP_LINE = re.compile(r"(^\[tool\.headroom\].*?^)app *=[^\n]*", re.MULTILINE | re.DOTALL)


def main() -> int:
    parser = argparse.ArgumentParser(prog="adopt", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the app is now")
    parser.add_argument("app", help="as gunicorn or uvicorn names it: app:app, or app.main:app")
    arguments = parser.parse_args()
    try:
        adopt(arguments.folder.resolve(), arguments.app, find_project())
    except (ConfigError, OSError) as error:
        print(f"adopt: {error}", file=sys.stderr)
        return 2
    print("Next: `make dev`; then put its routes in loadtest/locustfile.py, and `make capacity`.")
    return 0


def adopt(source: Path, app: str, project: Project) -> None:
    root = project.root
    if not source.is_dir() or root.is_relative_to(source):
        raise ConfigError(f"{source} must be the app's folder, and must not hold this project")
    found = _paths(source)
    folders = {path for path in found if (source / path).is_dir()}
    files = [path for path in found if path not in folders and not SECRET.fullmatch(path.name)]
    entries = {_entry(file) for file in files}
    taken = {entry for entry in entries if (root / entry).exists()}
    if (home := _home(app, files)) in taken:
        raise ConfigError(f"{home} exists here already; move it away, then try again")
    requirements = _requirements(source)
    frameworks = set(map(_name, requirements)) & set(FRAMEWORKS.values())
    if frameworks and FRAMEWORKS[project.interface] not in frameworks:
        raise ConfigError(f"it needs a project generated with framework={frameworks.pop()}")
    _add_dependencies(requirements, source, root)  # first, as it may be refused

    for file in files:
        if _entry(file) not in taken:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, root / file)
    copied = sorted(map(str, entries - taken))
    shipped = [name for name in copied if not NOT_FOR_THE_IMAGE.fullmatch(name.split("/")[0])]
    _let_into_image(shipped, root / ".dockerignore")
    pyproject = root / "pyproject.toml"
    quoted = app.replace("\\", "\\\\").replace('"', '\\"')
    text = APP_LINE.sub(lambda line: f'{line[1]}app = "{quoted}"', pyproject.read_text("utf-8"), 1)
    pyproject.write_text(text, "utf-8")

    print(f"`serve` now runs {app}")
    _mention("Copied", entries - taken)
    _mention("Not copied, as the name is in use here", taken)
    _mention("Not copied, as it is a link to a folder or a repository of its own", folders)
    secrets = {*found, *(path.relative_to(source) for path in source.glob(".env"))}
    _mention("Not copied, as it may hold secrets", secrets - {*files, *folders})
    code = (file for file in files if file.suffix == ".py" and _entry(file) not in taken)
    probes = [file for file in code if PROBE.search((root / file).read_bytes())]
    _mention("`serve` answers /healthz and /readyz itself, which hides those in", probes)


def _mention(what: str, paths: Iterable[Path]) -> None:
    if names := ", ".join(sorted(map(str, paths))):
        print(f"{what}: {names}")


def _paths(source: Path) -> list[Path]:
    """The files, and the folders that are not entered: links, and git's submodules."""
    found = _known_to_git(source) or [
        path for path in source.rglob("*") if path.is_file() or path.is_symlink()
    ]
    environments = {path.parent for path in found if path.name == "pyvenv.cfg"}
    paths = (path for path in found if path.exists() and environments.isdisjoint(path.parents))
    relative = sorted(path.relative_to(source) for path in paths)
    return [path for path in relative if not NOT_THE_APP.fullmatch(str(path))]


def _known_to_git(source: Path) -> list[Path]:
    """What git ignores may be secret, so it stays behind."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=source, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        if (source / ".git").exists():
            raise ConfigError(
                f"git cannot say what {source} ignores; make `git status` work there first"
            ) from None
        return []
    return [source / os.fsdecode(name) for name in listed.split(b"\0") if name]


def _entry(file: Path) -> Path:
    """What is copied whole or not at all: a name at the top, or in src/."""
    return Path(*file.parts[: 2 if file.parts[0] == "src" else 1])


def _home(app: str, files: list[Path]) -> Path:
    try:
        module = parsers.app(app).partition(":")[0].replace(".", "/")
    except ValueError as error:
        raise ConfigError(f'"{app}" {error}') from None
    for place in (module, f"src/{module}"):
        for file in (Path(f"{place}.py"), Path(place, "__init__.py")):
            if file in files:
                return _entry(file)
    raise ConfigError(f'"{app}": that folder has no {module}.py, at its top or in src/')


def _requirements(source: Path) -> list[str]:
    if (listed := source / "requirements.txt").exists():
        raw = listed.read_bytes()  # PowerShell writes UTF-16
        text = raw.decode("utf-16" if raw.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
        return re.sub(r"\\\r?\n", " ", text).splitlines()
    if (pyproject := source / "pyproject.toml").exists():
        return list(_toml(pyproject).get("project", {}).get("dependencies", []))
    return []


def _add_dependencies(lines: list[str], source: Path, root: Path) -> None:
    if not lines:
        print("It has no requirements.txt, so add what it imports with `uv add`")
        return
    bounds = _toml(root / "pyproject.toml").get("tool", {}).get("uv", {})
    ours = set(map(_name, bounds.get("constraint-dependencies", [])))
    if "gevent" in ours:
        ours.add("greenlet")  # gevent sets its version
    wanted = []
    for line in lines:
        if _name(line) in ours:
            print(f"Using the runtime's version in place of {line.split()[0]}")
            if extras := re.match(r"[\w.-]+\[.*?\]", line):
                wanted.append(extras[0])
        elif include := re.match(r"-[rc] *(\S+)", line):
            wanted.append(f"{line[:2]} {(source / include[1]).as_uri()}")
        else:
            wanted.append(line)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as listing:
        print(*wanted, sep="\n", file=listing, flush=True)
        if subprocess.run(
            ["uv", "add", "-q", "--no-sync", "-r", listing.name], cwd=root
        ).returncode:
            raise ConfigError("nothing was changed; loosen that requirement, then try again")


def _name(requirement: str) -> str:
    return re.sub(r"[._]", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def _let_into_image(names: list[str], dockerignore: Path) -> None:
    """Right after the `*`, so that the lines that keep secrets out still have the last word."""
    lines = dockerignore.read_text("utf-8").splitlines() if dockerignore.exists() else []
    if "*" in lines:
        after = lines.index("*") + 1
        lines[after:after] = ["!" + re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in names]
        dockerignore.write_text("\n".join(lines) + "\n", "utf-8")
