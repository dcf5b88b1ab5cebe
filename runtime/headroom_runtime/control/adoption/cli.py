"""Bring an existing app into this project: its files, its dependencies, and its place in the image.

Nothing here is replaced, and the app's own folder is only read.
"""

import argparse
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from headroom_runtime.config import parsers
from headroom_runtime.control.adoption import image
from headroom_runtime.control.adoption.files import AppFiles
from headroom_runtime.control.adoption.packages.origins import Origins
from headroom_runtime.control.adoption.packages.requirements import Requirements
from headroom_runtime.control.adoption.sensitive import has_secret_in_code
from headroom_runtime.control.adoption.settings.first_start import FirstStart
from headroom_runtime.control.adoption.settings.gunicorn_files import GunicornFiles
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import Project, find_project
from headroom_runtime.tooling.programs import exit_on_errors
from headroom_runtime.tooling.undo import remove, restoring
from headroom_runtime.tooling.uv import name_of, sync

EDITED = ("pyproject.toml", "uv.lock", "Dockerfile", ".dockerignore", ".gitignore")
NOT_FOR_THE_IMAGE = re.compile(r"src|docs?|tests?|.*\.md")
FRAMEWORKS = {"wsgi": "flask", "asgi": "fastapi"}
PROBE = re.compile(r"/(health|ready)z\b")
EXAMPLE_LOAD = re.compile(rb"/examples/greetings|SEED_BOOKS")
OWN_MIGRATIONS = (
    "It has migrations of its own. To have them run, and their tables seeded, name their command "
    "in pyproject.toml; see docs/seeded-database.md"
)
APP_LINE = re.compile(r"(^\[tool\.headroom\].*?^)app *=[^\n]*", re.MULTILINE | re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(prog="adopt", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the app is now")
    parser.add_argument("app", help="as gunicorn or uvicorn names it: app:app, or app.main:app")
    arguments = parser.parse_args()
    with exit_on_errors("adopt: "):
        first_start = adopt(arguments.folder.resolve(), arguments.app, find_project())
        print("Starting it once, on a private port", flush=True)
        works = first_start.run()
    if works:
        print("It starts. Next: `make dev`; or `make scenario` for a load test, and `make find`.")
    else:
        print("Next: fix what is shown above, with its own settings in .env; then `make dev`.")


def adopt(source: Path, app: str, project: Project) -> FirstStart:
    root = project.root
    if not source.is_dir() or root.is_relative_to(source):
        raise ConfigError(f"{source} must be the app's folder, and must not hold this project")
    files = AppFiles(source)
    home = _entry_of_app(app, files.wanted)
    gunicorn = GunicornFiles(source, files.wanted, app)
    to_copy = [file for file in files.wanted if file not in gunicorn.left_behind]
    entries = {_entry(file) for file in to_copy}
    taken = {entry for entry in entries if os.path.lexists(root / entry)}
    if home in taken:
        raise ConfigError(f"{home} exists here already; move it away, then try again")
    requirements = Requirements(source)
    frameworks = set(map(name_of, requirements.wanted)) & set(FRAMEWORKS.values())
    if frameworks and FRAMEWORKS[project.interface] not in frameworks:
        raise ConfigError(f"it needs a project generated with framework={frameworks.pop()}")
    requirements.check_python(root)
    wanted = [file for file in to_copy if _entry(file) not in taken]
    code = {x: (source / x).read_text("utf-8", "replace") for x in wanted if x.suffix == ".py"}
    origins = Origins(requirements.declared, root, wanted)
    first_start = FirstStart(source, "\n".join([*requirements.wanted, *code.values()]))

    with restoring(root, *EDITED) as undo:
        for entry in entries - taken:
            undo.callback(remove, root / entry)
        for file in wanted:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, root / file)
        requirements.add_to(root, origins)
        copied = map(str, entries - taken)
        shipped = {name for name in copied if not NOT_FOR_THE_IMAGE.fullmatch(name.split("/")[0])}
        image.let_in(shipped | origins.inside, root)
        private = files.sensitive | files.sensitive_and_ignored
        image.keep_out({path for path in private if not (root / path).exists()}, root)
        out_of_reach = origins.outside | image.install_from(origins.inside, root)
        _name_as_the_app(app, root / "pyproject.toml")
        first_start.set_from_source()
        # uv would keep a public package that is installed already at the same version.
        again = ["--reinstall"] if origins.has_indexes else []
        sync(root, requirements.cannot_install, "--no-dev", "--inexact", *again)
        _set_aside(root / "loadtest/locustfile.py")
        undo.pop_all()

    print(f"`serve` now runs {app}")
    _mention("Dependencies were added from", [requirements.file] if requirements.wanted else [])
    _mention("Not added, as a plain install for production leaves them out", requirements.left_out)
    _mention("Copied", entries - taken)
    _mention("Not copied, as `serve` does not read it", gunicorn.left_behind)
    _mention("Not copied, as the name is in use here", taken)
    _mention("Not copied, as it is a link to a folder or a repository of its own", files.folders)
    _mention("Not copied, as it is a link to a file that is not copied", files.links)
    _mention("Not copied, as it is a database or may hold secrets", files.sensitive)
    in_code = [file for file, text in code.items() if has_secret_in_code(text)]
    _mention("Before you commit or build, move what looks like a secret to .env, from", in_code)
    _mention("Packages come first from these indexes", [index.url for index in origins.indexes])
    _mention("No login was saved, so give uv those from now on in", origins.logins)
    _mention("`make image` has no logins (see docs/containers.md), and must reach", origins.remote)
    _mention("`make image` will fail, as its build cannot reach the packages in", out_of_reach)
    probes = [file for file, text in code.items() if PROBE.search(text)]
    _mention("`serve` answers /healthz and /readyz itself, which hides those in", probes)
    for line in gunicorn.carry_over():
        print(line)
    if project.has_database and any("migrations" in file.parts for file in to_copy):
        print(OWN_MIGRATIONS)
    return first_start


def _name_as_the_app(app: str, pyproject: Path) -> None:
    quoted = app.replace("\\", "\\\\").replace('"', '\\"')
    text = APP_LINE.sub(lambda line: f'{line[1]}app = "{quoted}"', pyproject.read_text("utf-8"), 1)
    pyproject.write_text(text, "utf-8")


def _set_aside(locustfile: Path) -> None:
    """The example's routes are gone, and `make scenario` overwrites no file."""
    aside = locustfile.with_name("example.py")
    is_example = locustfile.exists() and EXAMPLE_LOAD.search(locustfile.read_bytes())
    if is_example and not os.path.lexists(aside):
        locustfile.rename(aside)
        print("The example's load test is now loadtest/example.py")


def _mention(what: str, paths: Iterable[Path | str]) -> None:
    if names := ", ".join(sorted(map(str, paths))):
        print(f"{what}: {names}")


def _entry(file: Path) -> Path:
    """What is copied whole or not at all: a name at the top, or in src/."""
    return Path(*file.parts[: 2 if file.parts[0] == "src" else 1])


def _entry_of_app(app: str, files: list[Path]) -> Path:
    try:
        module = parsers.app(app).partition(":")[0].replace(".", "/")
    except ValueError as error:
        raise ConfigError(f'"{app}" {error}') from None
    for place in (module, f"src/{module}"):
        for file in (Path(f"{place}.py"), Path(place, "__init__.py")):
            if file in files:
                return _entry(file)
    raise ConfigError(f'"{app}": that folder has no {module}.py, at its top or in src/')
