"""Bring an existing app into this project: its files, its dependencies, and its place in the image.

Nothing here is replaced, and the app's own folder is only read.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from headroom_runtime import parsers
from headroom_runtime.adoption import first_start
from headroom_runtime.adoption.requirements import Requirements, name_of, uv
from headroom_runtime.adoption.undo import remove, restore_on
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
EXAMPLE_LOAD = re.compile(rb"/examples/greetings|SEED_BOOKS")
APP_LINE = re.compile(r"(^\[tool\.headroom\].*?^)app *=[^\n]*", re.MULTILINE | re.DOTALL)


def main() -> int:
    parser = argparse.ArgumentParser(prog="adopt", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the app is now")
    parser.add_argument("app", help="as gunicorn or uvicorn names it: app:app, or app.main:app")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that it is undone then too
        signal.signal(number, signal.default_int_handler)
    try:
        adopt(arguments.folder.resolve(), arguments.app, find_project())
        print("Starting it once, on a private port", flush=True)
        has_started = first_start.start_once()
    except (ConfigError, OSError) as error:
        print(f"adopt: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if has_started:
        print("It starts. Next: `make dev`; or `make scenario` for a load test, and `make find`.")
    else:
        print("Next: fix what is shown above, with its own settings in .env; then `make dev`.")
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
    requirements = Requirements(source)
    frameworks = set(map(name_of, requirements.wanted)) & set(FRAMEWORKS.values())
    if frameworks and FRAMEWORKS[project.interface] not in frameworks:
        raise ConfigError(f"it needs a project generated with framework={frameworks.pop()}")
    requirements.check_python(root)
    wanted = [file for file in files if _entry(file) not in taken]
    code = {file: (source / file).read_bytes() for file in wanted if file.suffix == ".py"}

    with ExitStack() as undo:
        for name in ("pyproject.toml", "uv.lock", ".dockerignore"):
            restore_on(undo, root / name)
        requirements.add_to(root)
        for entry in entries - taken:
            undo.callback(remove, root / entry)
        for file in wanted:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, root / file)
        copied = sorted(map(str, entries - taken))
        shipped = [name for name in copied if not NOT_FOR_THE_IMAGE.fullmatch(name.split("/")[0])]
        _let_into_image(shipped, root / ".dockerignore")
        _name_as_the_app(app, root / "pyproject.toml")
        texts = (text.decode(errors="replace") for text in code.values())
        first_start.settle_by_reading(project, [*requirements.wanted, *texts])
        if complaint := uv(root, "sync", "--no-dev", "--inexact"):
            print(complaint, file=sys.stderr)
            raise ConfigError("nothing was changed, as its requirements cannot be installed here")
        _set_aside(root / "loadtest/locustfile.py")
        undo.pop_all()

    print(f"`serve` now runs {app}")
    _mention("Copied", entries - taken)
    _mention("Not copied, as the name is in use here", taken)
    _mention("Not copied, as it is a link to a folder or a repository of its own", folders)
    secrets = {*found, *(path.relative_to(source) for path in source.glob(".env"))}
    _mention("Not copied, as it may hold secrets", secrets - {*files, *folders})
    probes = [file for file, text in code.items() if PROBE.search(text)]
    _mention("`serve` answers /healthz and /readyz itself, which hides those in", probes)


def _name_as_the_app(app: str, pyproject: Path) -> None:
    quoted = app.replace("\\", "\\\\").replace('"', '\\"')
    text = APP_LINE.sub(lambda line: f'{line[1]}app = "{quoted}"', pyproject.read_text("utf-8"), 1)
    pyproject.write_text(text, "utf-8")


def _set_aside(locustfile: Path) -> None:
    """The example's routes are gone, and `make scenario` overwrites no file."""
    aside = locustfile.with_name("example.py")
    if locustfile.exists() and EXAMPLE_LOAD.search(locustfile.read_bytes()) and not aside.exists():
        locustfile.rename(aside)
        print("The example's load test is now loadtest/example.py")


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


def _let_into_image(names: list[str], dockerignore: Path) -> None:
    """Right after the `*`, so that the lines that keep secrets out still have the last word."""
    lines = dockerignore.read_text("utf-8").splitlines() if dockerignore.exists() else []
    if "*" in lines:
        after = lines.index("*") + 1
        lines[after:after] = ["!" + re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in names]
        dockerignore.write_text("\n".join(lines) + "\n", "utf-8")
