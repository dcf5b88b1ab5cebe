"""Read the dependencies of Poetry and of Pipenv, and the versions that their lock files chose."""

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import default_environment
from packaging.version import Version

from headroom_runtime.control.adoption.packages import poetry_syntax
from headroom_runtime.errors import ConfigError
from headroom_runtime.tooling.uv import name_of, table, toml_or_empty

# A package's name, and its table. That has a standard `specifier`, and may have a `marker`.
Entry = tuple[str, dict[str, Any]]


@dataclass
class Managed:
    entries: list[Entry] = field(default_factory=list)
    python: str = ""
    left_out: list[str] = field(default_factory=list)
    locked: dict[str, list[str]] = field(default_factory=dict)

    def requirements(self) -> list[str]:
        lines = []
        for name, entry in self.entries:
            extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
            marker = f" ; {entry['marker']}" if "marker" in entry else ""
            lines.append(f"{name}{extras}{entry['specifier']}{marker}")
        return lines

    def constraints(self) -> dict[str, str]:
        """A package has several versions if they are for different Pythons or systems."""
        bounds = {}
        for name, versions in self.locked.items():
            lowest, highest = min(versions, key=Version), max(versions, key=Version)
            bounds[name] = f"=={lowest}" if lowest == highest else f">={lowest},<={highest}"
        return bounds


def read_poetry(source: Path, standard: list[str]) -> Managed:
    """`standard` is what [project] lists, to which Poetry's own table then only adds sources."""
    poetry = table(toml_or_empty(source / "pyproject.toml"), "tool.poetry")
    packages = toml_or_empty(source / "poetry.lock").get("package", [])
    versions, needs = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for package in packages:
        needs[name_of(package["name"])] += map(name_of, package.get("dependencies", {}))
        if package.get("source", {}).get("type", "legacy") == "legacy":  # an index
            versions[name_of(package["name"])].append(package["version"])

    managed = Managed(left_out=[f"the group {name}" for name in poetry.get("group", {})])
    managed.left_out += ["dev-dependencies"] if poetry.get("dev-dependencies") else []
    for name, entry in _translated(poetry.get("dependencies", {}), versions):
        if name == "python":
            managed.python = entry["specifier"]
        elif entry.get("optional"):
            managed.left_out.append(f"the optional {name}")
        elif not standard:
            managed.entries.append((name, _at_locked_commit(name, entry, packages)))

    # The lock file has every group's packages, and its older formats do not say whose each is.
    used = [*map(name_of, standard), *(name_of(name) for name, _ in managed.entries)]
    for name in used:
        used += set(needs[name]) - set(used)
    managed.locked = {name: versions[name] for name in used if versions[name]}
    return managed


def _translated(dependencies: dict[str, Any], versions: dict[str, list[str]]) -> list[Entry]:
    given = [
        (name, each if isinstance(each, dict) else {"version": each}, versions[name_of(name)])
        for name, entry in dependencies.items()
        for each in (entry if isinstance(entry, list) else [entry])
    ]
    if not given:
        return []
    command = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
    command += ["--with", "poetry-core>=2,<3", "python", "-P", poetry_syntax.__file__]
    text = json.dumps(given, default=str)
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise ConfigError(f"its Poetry dependencies cannot be read: {done.stderr.strip()}")
    return [(name, entry) for name, entry in json.loads(done.stdout)]


def _at_locked_commit(name: str, entry: dict[str, Any], packages: list[Any]) -> dict[str, Any]:
    places = (x.get("source", {}) for x in packages if name_of(x["name"]) == name_of(name))
    for place in places:
        if "git" in entry and place.get("url") == entry["git"]:
            rest = {key: value for key, value in entry.items() if key not in ("branch", "tag")}
            return rest | {"rev": place["resolved_reference"]}
    return entry


def read_pipenv(source: Path) -> Managed:
    pipfile, lock = toml_or_empty(source / "Pipfile"), source / "Pipfile.lock"
    try:
        packages = json.loads(lock.read_text("utf-8-sig"))["default"] if lock.exists() else {}
    except (ValueError, KeyError) as error:
        raise ConfigError(f"{lock} cannot be read as Pipenv's lock file: {error}") from None
    packages = {name_of(name): package for name, package in packages.items()}
    managed = Managed()
    managed.locked = {x: [y["version"].lstrip("=")] for x, y in packages.items() if "version" in y}
    others = pipfile.keys() - {"source", "packages", "requires", "scripts", "pipenv"}
    managed.left_out = [name for name in sorted(others) if pipfile[name]]
    requires = pipfile.get("requires", {})
    if python := requires.get("python_version") or requires.get("python_full_version"):
        managed.python = f">={'.'.join(python.split('.')[:2])}"
    for name, given in pipfile.get("packages", {}).items():
        entry = dict(given) if isinstance(given, dict) else {"version": given}
        if entry.get("path", entry.get("file")) in (".", "./"):  # the app itself
            continue
        markers = [f"{key} {entry[key]}" for key in default_environment() if key in entry]
        markers += [f"({entry['markers']})"] if "markers" in entry else []
        entry |= {"marker": " and ".join(markers)} if markers else {}
        if commit := packages.get(name_of(name), {}).get("ref"):
            entry["ref"] = commit
        version = str(entry.get("version", "")).strip().removeprefix("*")
        entry["specifier"] = f"=={version}" if version[:1].isdigit() else version
        managed.entries.append((name, entry))
    return managed
