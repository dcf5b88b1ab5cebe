"""Read what an app depends on, and add that to this project."""

import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from headroom_runtime.errors import ConfigError

INCLUDE = re.compile(r"(?:-r|--requirement|(-c|--constraint))[ =]*(.+?)(?:\s+#.*)?")
THE_APP_ITSELF = re.compile(r"(-e|--editable)?\s*\./?(\[.*\])?")
# What the template adds for its example. The runtime needs some version of the second group.
EXAMPLE_ONLY = {"httpx2", "pydantic", "pydantic-settings", "spectree"}
# An app's old protobuf may leave no room for this, and `serve` says so if traces are asked for.
EXAMPLE_ONLY |= {"opentelemetry-exporter-otlp-proto-http"}
ANY_VERSION = {"flask", "fastapi", "alembic", "sqlalchemy"}


class Requirements:
    def __init__(self, source: Path) -> None:
        self.wanted: list[str] = []
        self.constraints: list[str] = []
        pyproject = source / "pyproject.toml"
        project = read_toml(pyproject).get("project", {}) if pyproject.exists() else {}
        self.python: str = project.get("requires-python", "")
        if (listed := source / "requirements.txt").exists():
            self._read(listed, self.wanted, ())
        else:
            self.wanted += project.get("dependencies", [])

    def _read(self, file: Path, into: list[str], within: tuple[Path, ...]) -> None:
        if file.resolve() in within:
            return
        raw = file.read_bytes()  # PowerShell writes UTF-16
        text = raw.decode("utf-16" if raw.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
        for line in map(str.strip, re.sub(r"\\\r?\n", " ", text).splitlines()):
            if (include := INCLUDE.fullmatch(line)) and "://" not in line:
                target = self.constraints if include[1] else into
                self._read(file.parent / include[2], target, (*within, file.resolve()))
            elif line and not line.startswith("#") and not THE_APP_ITSELF.fullmatch(line):
                into.append(line)

    def check_python(self, root: Path) -> None:
        ours = read_toml(root / "pyproject.toml")["project"].get("requires-python", "")
        if not (oldest := re.search(r">=\s*3\.(\d+)", ours)):
            return
        try:
            allowed, minor = SpecifierSet(self.python), int(oldest[1])
        except InvalidSpecifier as error:
            raise ConfigError(f"its requires-python cannot be read: {error}") from None
        for newer in range(minor, minor + 20):
            if any(f"3.{newer}.{patch}" in allowed for patch in range(40)):
                if newer == minor:
                    return
                raise ConfigError(
                    f"it needs Python {self.python}, and this project is for 3.{minor}; "
                    f"generate one with python_version=3.{newer}"
                )

    def add_to(self, root: Path) -> None:
        if not self.wanted:
            print("It has no requirements.txt, so add what it imports with `uv add`")
            return
        settings = read_toml(root / "pyproject.toml")
        bounds = settings.get("tool", {}).get("uv", {}).get("constraint-dependencies", [])
        ours = {
            *map(name_of, bounds),
            *_bounded_by_the_runtime(settings["project"]["dependencies"]),
        }
        if "gevent" in ours:
            ours.add("greenlet")  # gevent sets its version
        with tempfile.TemporaryDirectory() as folder:
            wanted, constraints = Path(folder, "wanted.txt"), Path(folder, "constraints.txt")
            wanted.write_text("\n".join(_adapted(self.wanted, ours)), "utf-8")
            kept = (line for line in self.constraints if name_of(line) not in ours)
            constraints.write_text("\n".join(kept), "utf-8")
            for concession in _giving_way(settings["project"]["dependencies"], root):
                complaint = uv(root, "add", "--no-sync", "-r", str(wanted), "-c", str(constraints))
                if not complaint:
                    print(concession, end="")
                    return
        print(complaint, file=sys.stderr)
        if re.search(r"depends on Python ?>", " ".join(complaint.split())):
            raise ConfigError("nothing was changed; generate a project with a newer python_version")
        raise ConfigError("nothing was changed; loosen that requirement, then try again")


def _bounded_by_the_runtime(dependencies: list[str]) -> Iterator[str]:
    for runtime in (Requirement(x) for x in dependencies if name_of(x) == "headroom-runtime"):
        for need in map(Requirement, requires(runtime.name) or ()):
            chosen = (not need.marker or need.marker.evaluate({"extra": x}) for x in runtime.extras)
            if need.specifier and need.name not in ANY_VERSION and any(chosen):
                yield need.name


def _adapted(lines: list[str], ours: set[str]) -> Iterator[str]:
    for line in lines:
        if name_of(line) in ours:
            print(f"Using the runtime's version in place of {line.split()[0]}")
            yield from re.findall(r"^[\w.-]+\[.*?\]", line)  # its extras
        elif name_of(line) == "psycopg2":
            print("Using psycopg2-binary in place of psycopg2, as the image has no compiler")
            yield f"psycopg2-binary{line[len('psycopg2') :]}"
        else:
            yield line


def _giving_way(dependencies: list[str], root: Path) -> Iterator[str]:
    """Each step asks less for the example's sake, and says what it gave up."""
    yield ""
    bare = {name_of(each): re.split(r"[^\w.\[\]-]", each)[0] for each in dependencies}
    if loosened := sorted(bare.keys() & (EXAMPLE_ONLY | ANY_VERSION)):
        uv(root, "remove", "--frozen", *loosened)
        uv(root, "add", "--frozen", *(bare[name] for name in loosened))
        yield f"Its pins need older versions than the example asks for: {', '.join(loosened)}\n"
    if dropped := sorted(bare.keys() & EXAMPLE_ONLY):
        uv(root, "remove", "--frozen", *dropped)
        yield f"Its pins leave no room for the example's {', '.join(dropped)}; delete its tests\n"


def uv(root: Path, *arguments: str) -> str:
    """What it complained of, if it failed."""
    done = subprocess.run(["uv", "--quiet", *arguments], cwd=root, capture_output=True, text=True)
    return (done.stderr.strip() or "uv failed") if done.returncode else ""


def name_of(requirement: str) -> str:
    return re.sub(r"[._]", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
