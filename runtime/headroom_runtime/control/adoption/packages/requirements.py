"""Read what an app depends on, and add that to this project."""

import re
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from headroom_runtime.control.adoption.packages.declared import DeclaredSources
from headroom_runtime.control.adoption.packages.managers import Managed, read_pipenv, read_poetry
from headroom_runtime.control.adoption.packages.origins import Origins
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import read_toml
from headroom_runtime.tooling.uv import name_of, table, toml_or_empty, uv

INCLUDE = re.compile(r"(?:-r|--requirement|(-c|--constraint))[ =]*(.+)")
EDITABLE = r"(?:-e|--editable)[ =]*"
LOOKS_LIKE_A_PLACE = r"\.|(?<=-e )|(?!-)[^\s;<=>]*(/|\.(whl|tar\.gz|zip)(?![\w.-]))|file:"
# A requirement that says where its package is: a URL or a path, with or without a name.
DIRECT = re.compile(
    rf"(?P<editable>{EDITABLE})?((?P<name>\w[\w.-]* *(\[.*?\])? *@ *)|(?={LOOKS_LIKE_A_PLACE}))"
    r"(?P<place>[^\s;\[]+)(?P<rest>.*)"
)
THE_APP_ITSELF = re.compile(r"(-e|--editable)?\s*\./?(\[.*\])?")
FORK = re.compile(r"[^;]*==[\w.]+\+")  # a local version, which no public package has
HASH = re.compile(r"--hash[ =](sha256:\w+)")
# What the template adds for its example. The runtime needs some version of the second group.
EXAMPLE_ONLY = {"httpx2", "pydantic", "pydantic-settings", "spectree"}
# An app's old protobuf may leave no room for this, and `serve` says so if traces are asked for.
EXAMPLE_ONLY |= {"opentelemetry-exporter-otlp-proto-http"}
ANY_VERSION = {"flask", "fastapi", "alembic", "sqlalchemy"}
MINORS_TRIED, PATCHES_TRIED = 20, 40  # in search of a Python that the app allows


class Requirements:
    def __init__(self, source: Path) -> None:
        self.wanted: list[str] = []
        self.constraints: list[str] = []
        self.declared = DeclaredSources(source)
        pyproject = toml_or_empty(source / "pyproject.toml")
        project = pyproject.get("project", {})
        self.python: str = project.get("requires-python", "")
        self.left_out: list[str] = []
        self.locked: dict[str, str] = {}
        standard = project.get("dependencies", [])
        if (listed := source / "requirements.txt").exists():
            self._read(listed, self.wanted, ())
        # An empty requirements.txt, or one with only `.`, leaves it to the project's own file.
        if self.wanted:
            self.file = listed.name
        elif table(pyproject, "tool.poetry.dependencies") or (source / "poetry.lock").exists():
            self.file, self.wanted = "pyproject.toml", list(standard)
            self._take(read_poetry(source, standard), "poetry.lock")
        elif (source / "Pipfile").exists() and not standard:
            self.file = "Pipfile"
            self._take(read_pipenv(source), "Pipfile.lock")
        else:
            self.file, self.wanted = "pyproject.toml", list(standard)
        # uv would take these from elsewhere only if the project itself depends on them.
        keys = ("tool.uv.constraint-dependencies", "tool.uv.override-dependencies")
        indirect = [*self.constraints, *(line for key in keys for line in table(pyproject, key))]
        self.wanted += filter(self._names_its_source, indirect)
        self.constraints = [line for line in self.constraints if not self._names_its_source(line)]

    def _take(self, managed: Managed, lock_file: str) -> None:
        self.wanted += managed.requirements()
        self.python, self.left_out = self.python or managed.python, managed.left_out
        self.declared.take_entries(managed.entries)
        self.locked = managed.constraints()
        for line in self.wanted:
            try:
                need = Requirement(line)
            except InvalidRequirement:
                raise ConfigError(
                    f"{self.file}: what it asks of {name_of(line)} is not valid"
                ) from None
            versions = managed.locked.get(name_of(line), [])
            if versions and not any(need.specifier.contains(x, prereleases=True) for x in versions):
                raise ConfigError(f"{lock_file} is out of date for {need.name}; lock it again")
        self.file += f", at the versions in {lock_file}" if self.locked else ""

    @property
    def cannot_install(self) -> str:
        hint = ". If its lock file is too old for this Python, update it or move it away"
        return f"its requirements cannot be installed here{hint if self.locked else ''}"

    def _names_its_source(self, line: str) -> bool:
        return bool(DIRECT.fullmatch(line)) or name_of(line) in self.declared.sources

    def _read(self, file: Path, into: list[str], within: tuple[Path, ...]) -> None:
        if file.resolve() in within:
            return
        raw = file.read_bytes()  # PowerShell writes UTF-16
        text = raw.decode("utf-16" if raw.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
        for written in re.sub(r"\\\r?\n", " ", text).splitlines():
            line = re.sub(r"(^|\s)#.*", "", written).strip()
            if include := INCLUDE.fullmatch(line):
                if "://" in line:
                    raise ConfigError(f"{file} includes a URL; include a saved copy instead")
                target = self.constraints if include[1] else into
                self._read(file.parent / include[2], target, (*within, file.resolve()))
                continue
            if line.startswith("-") and not re.match(EDITABLE, line):
                line = self.declared.take_options(line, file)
            if line and not THE_APP_ITSELF.fullmatch(line):
                into.append(line)

    def check_python(self, root: Path) -> None:
        ours = read_toml(root / "pyproject.toml")["project"].get("requires-python", "")
        if not (oldest := re.search(r">=\s*3\.(\d+)", ours)):
            return
        try:
            allowed, minor = SpecifierSet(self.python), int(oldest[1])
        except InvalidSpecifier as error:
            raise ConfigError(f"its requires-python cannot be read: {error}") from None
        for newer in range(minor, minor + MINORS_TRIED):
            if any(f"3.{newer}.{patch}" in allowed for patch in range(PATCHES_TRIED)):
                if newer == minor:
                    return
                raise ConfigError(
                    f"it needs Python {self.python}, and this project is for 3.{minor}; "
                    f"generate one with python_version=3.{newer}"
                )

    def add_to(self, root: Path, origins: Origins) -> None:
        origins.write(set(map(name_of, self.wanted)))
        if not self.wanted:
            print("No list of its dependencies was found, so add what it imports with `uv add`")
            return
        settings = read_toml(root / "pyproject.toml")
        bounds = table(settings, "tool.uv.constraint-dependencies")
        dependencies = settings["project"]["dependencies"]
        ours = {*map(name_of, bounds), *_bounded_by_the_runtime(dependencies)}
        if "gevent" in ours:
            ours.add("greenlet")  # gevent sets its version
        # A fork of one of those is kept, so that it is either installed or refused.
        forks = [line for line in self.wanted if self._names_its_source(line) or FORK.match(line)]
        lines = [_relocated(line, origins) for line in forks]
        lines += _with_our_versions([line for line in self.wanted if line not in forks], ours)
        hashes = {name_of(x): set(HASH.findall(x)) for x in self.wanted if HASH.search(x)}
        hashes = {name: digests for name, digests in hashes.items() if name not in ours}
        with tempfile.TemporaryDirectory() as folder:
            wanted, constraints = Path(folder, "wanted.txt"), Path(folder, "constraints.txt")
            wanted.write_text("\n".join(lines), "utf-8")
            locked = (name + versions for name, versions in self.locked.items())
            kept = (line for line in (*self.constraints, *locked) if name_of(line) not in ours)
            constraints.write_text("\n".join(kept), "utf-8")
            files = ("-r", str(wanted), "-c", str(constraints))
            add = partial(uv, root, "add", "--no-sync", "--no-workspace", *files)
            for concession in _loosen_example(dependencies, root):
                unlocked = (root / "pyproject.toml").read_text("utf-8")
                if not (complaint := add()):
                    origins.check(unlocked, add, hashes)
                    print(concession, end="")
                    return
        print(complaint, file=sys.stderr)
        said = " ".join(complaint.split())
        if minors := re.findall(r"(?:depends on|does not satisfy) Python ?>=?3\.(\d+)", said):
            newer = f"python_version=3.{min(map(int, minors))}"
            raise ConfigError(f"nothing was changed; generate a project with {newer} or later")
        if "Build failures" in said:
            raise ConfigError(f"nothing was changed, as {self.cannot_install}")
        if "headroom-runtime[postgres]" in said:
            raise ConfigError(
                "nothing was changed; raise that pin, or generate a project with database=none"
            )
        if origins.indexes or origins.remote:
            logins = ", ".join([*origins.logins, "~/.netrc"])
            raise ConfigError(
                "nothing was changed. Each package, the runtime's too, comes from the first of its "
                "indexes that has that name. Check that they can be reached, and that uv has their "
                f"logins, from {logins} or git's credential helper"
            )
        also = " or update that package in its lock file" if self.locked else ""
        raise ConfigError(f"nothing was changed; loosen that requirement{also}, then try again")


def _relocated(line: str, origins: Origins) -> str:
    if not (direct := DIRECT.fullmatch(line)):
        return line
    place, mark, fragment = direct["place"].partition("#")
    place = origins.locate(place, "a requirement")
    editable = "-e " if direct["editable"] and "://" not in place else ""
    return f"{editable}{direct['name'] or ''}{place}{mark}{fragment}{direct['rest']}"


def _bounded_by_the_runtime(dependencies: list[str]) -> Iterator[str]:
    for runtime in (Requirement(x) for x in dependencies if name_of(x) == "headroom-runtime"):
        for need in map(Requirement, requires(runtime.name) or ()):
            chosen = (not need.marker or need.marker.evaluate({"extra": x}) for x in runtime.extras)
            if need.specifier and need.name not in ANY_VERSION and any(chosen):
                yield need.name


def _with_our_versions(lines: list[str], ours: set[str]) -> Iterator[str]:
    for line in lines:
        if name_of(line) in ours:
            print(f"Using the runtime's version in place of {line.split()[0]}")
            yield from re.findall(r"^[\w.-]+\[.*?\]", line)  # its extras
        elif name_of(line) == "psycopg2":
            print("Using psycopg2-binary in place of psycopg2, as the image has no compiler")
            yield f"psycopg2-binary{line[len('psycopg2') :]}"
        else:
            yield line


def _loosen_example(dependencies: list[str], root: Path) -> Iterator[str]:
    """Each step asks less for the example's sake, and says what it gave up."""
    yield ""
    bare = {name_of(each): re.split(r"[^\w.\[\]-]", each)[0] for each in dependencies}
    if "pydantic-settings" in bare:
        bare["pydantic-settings"] += ">=2"  # before that, the name was another package's
    if loosened := sorted(bare.keys() & (EXAMPLE_ONLY | ANY_VERSION)):
        uv(root, "remove", "--frozen", *loosened)
        uv(root, "add", "--frozen", *(bare[name] for name in loosened))
        yield f"Its pins need older versions than the example asks for: {', '.join(loosened)}\n"
    if dropped := sorted(bare.keys() & EXAMPLE_ONLY):
        uv(root, "remove", "--frozen", *dropped)
        yield f"Its pins leave no room for the example's {', '.join(dropped)}; delete its tests\n"
