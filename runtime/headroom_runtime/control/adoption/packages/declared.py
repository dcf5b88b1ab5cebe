"""Read where an app's installer, whichever it was, looked for packages."""

import argparse
import configparser
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headroom_runtime.errors import ConfigError
from headroom_runtime.tooling.uv import name_of, public_index, table, toml_or_empty

PIP_OPTIONS = argparse.ArgumentParser(add_help=False, exit_on_error=False)
PIP_OPTIONS.add_argument("-i", "--index-url", "--pypi-url", action="append", default=[])
PIP_OPTIONS.add_argument("--extra-index-url", action="append", default=[])
PIP_OPTIONS.add_argument("-f", "--find-links", action="append", default=[])
PIP_OPTIONS.add_argument("--no-index", action="store_true")
PIP_OPTIONS.add_argument("--trusted-host")  # dropped: uv still checks the host's certificate
PIP_FILES = (
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "~/.pip/pip.conf",
    "~/.config/pip/pip.conf",
    "~/Library/Application Support/pip/pip.conf",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "$PIP_CONFIG_FILE",
)
SCRIPTS = ["*Dockerfile*", "*/Dockerfile*", "Makefile", "*.sh", "*/*.sh", "*.y*ml", ".env*"]
SCRIPTS += [".github/workflows/*", "Procfile*", "*.service", "*/*.service", "supervisor*.conf"]
INDEX_OPTION = re.compile(
    r"(--|global\.)(extra-index-url|index-url|default-index|find-links)|pip3? install.* -[if] "
    r"|\b(PIP|UV)_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX|FIND_LINKS)\b"
)
PLACE_KEYS = {"git", "index", "path", "url", "workspace"}
SOURCE_KEYS = PLACE_KEYS | {"branch", "editable", "lfs", "marker", "rev", "subdirectory", "tag"}
UV_KEY_FOR = {"develop": "editable", "file": "url", "ref": "rev", "source": "index"}


def deployment_files(source: Path) -> list[Path]:
    """Those that build, configure or start the app."""
    return [file for pattern in SCRIPTS for file in sorted(source.glob(pattern)) if file.is_file()]


@dataclass
class Index:
    url: str
    origin: str  # the file that names it; messages show this, as the URL may hold a login
    folder: Path  # what a relative path starts from
    name: str = ""
    is_default: bool = False  # it takes the public index's place
    is_flat: bool = False
    is_explicit: bool = False  # only for the packages that name it
    is_ranked: bool = False  # its installer took each package from the first index that had it
    needs_login: bool = False
    login: str = field(default="", repr=False)


class DeclaredSources:
    def __init__(self, source: Path) -> None:
        self.source = source
        self.indexes: list[Index] = []
        self.sources: dict[str, list[dict[str, Any]]] = {}  # as in [tool.uv.sources]
        self.no_index = False
        pyproject = toml_or_empty(source / "pyproject.toml")
        self._read_uv()
        self._read_poetry(table(pyproject, "tool.poetry"))
        for each in (*table(pyproject, "tool.pdm.source"), *table(pyproject, "tool.rye.sources")):
            is_flat = each.get("type", "").startswith("find")
            self._add(each, "pyproject.toml", is_flat=is_flat, is_default=each["name"] == "pypi")
        pipfile = toml_or_empty(source / "Pipfile")
        for each in pipfile.get("source", []):
            self._add(each, "Pipfile", is_default=True)
        self._read_sources(pipfile.get("packages", {}), source)
        self._read_pip_settings()

    def take_options(self, line: str, file: Path) -> str:
        """Gives what is left of a requirements file's line of options."""
        try:
            options, rest = PIP_OPTIONS.parse_known_args(shlex.split(line))
        except (argparse.ArgumentError, ValueError):
            raise ConfigError(f"{file} has a line of options that cannot be read") from None
        settings = {name.replace("_", "-"): value for name, value in vars(options).items()}
        self._read_options(settings, str(file), file.parent)
        return shlex.join(rest)

    def options_in_scripts(self) -> Iterator[tuple[Path, str]]:
        """The lines of its build that give an installer an index."""
        for file in deployment_files(self.source):
            for line in file.read_text("utf-8", "replace").splitlines():
                if option := INDEX_OPTION.search(line.partition("#")[0]):
                    yield file, option.string[option.start() :]

    def _add(self, entry: dict[str, Any], origin: str, **facts: Any) -> None:
        facts.setdefault("folder", self.source)
        url = entry.get("url") or public_index()  # Poetry names that one alone
        self.indexes.append(Index(url, origin, name=entry.get("name", ""), **facts))

    def _read_options(self, settings: dict[str, Any], origin: str, folder: Path) -> None:
        self.no_index |= str(settings.get("no-index")).lower() in ("1", "on", "true", "yes")
        for key in ("find-links", "extra-index-url", "index-url"):
            given = settings.get(key, [])
            for url in given.split() if isinstance(given, str) else given:
                start = folder if os.path.lexists(folder / url) else self.source
                facts = {"is_flat": key == "find-links", "is_default": key == "index-url"}
                self._add({"url": url}, origin, folder=start, **facts)

    def _read_uv(self) -> None:
        """A workspace's members take these from its root."""
        for folder in (self.source, *self.source.parents):
            in_project = table(toml_or_empty(folder / "pyproject.toml"), "tool.uv")
            if folder != self.source and "workspace" not in in_project:
                in_project = {}
            files = {"uv.toml": toml_or_empty(folder / "uv.toml"), "pyproject.toml": in_project}
            for name, settings in files.items():
                origin = str(folder / name)
                for each in settings.get("index", []):
                    self._add(
                        each,
                        origin,
                        folder=folder,
                        is_default=each.get("default", False),
                        is_flat=each.get("format") == "flat",
                        is_explicit=each.get("explicit", False),
                        is_ranked=settings.get("index-strategy", "first-index") == "first-index",
                        needs_login=each.get("authenticate") == "always",
                    )
                self._read_options(settings, origin, folder)
                self._read_options(settings.get("pip", {}), origin, folder)
            self._read_sources(in_project.get("sources", {}), folder)

    def _read_poetry(self, poetry: dict[str, Any]) -> None:
        for each in poetry.get("source", []):
            priority = each.get("priority", "secondary" if each.get("secondary") else "primary")
            is_default = priority in ("default", "primary")
            is_explicit = priority == "explicit"
            self._add(each, "pyproject.toml", is_default=is_default, is_explicit=is_explicit)
        self._read_sources(poetry.get("dependencies", {}), self.source)

    def take_entries(self, entries: list[tuple[str, dict[str, Any]]]) -> None:
        """Poetry's or Pipenv's, once they have their markers and their locked commits."""
        packages: dict[str, Any] = {}
        for name, entry in entries:
            self.sources.pop(name_of(name), None)
            packages.setdefault(name, []).append(entry)
        self._read_sources(packages, self.source)

    def _read_sources(self, packages: dict[str, Any], folder: Path) -> None:
        for name, given in packages.items():
            entries = given if isinstance(given, list) else [given]
            renamed = [
                {UV_KEY_FOR.get(key, str(key)): value for key, value in entry.items()}
                for entry in entries
                if isinstance(entry, dict)
            ]
            places = [self._as_source(name, x, folder) for x in renamed if x.keys() & PLACE_KEYS]
            if places:
                self.sources.setdefault(name_of(name), places)

    def _as_source(self, name: str, entry: dict[str, Any], folder: Path) -> dict[str, Any]:
        source = {key: value for key, value in entry.items() if key in SOURCE_KEYS}
        if source.pop("workspace", False):
            source |= {"path": self._member(name), "editable": True}
        if "url" in source and "://" not in source["url"]:  # their `file` may be either
            source["path"] = source.pop("url")
        if "git" in source:
            source["git"] = source["git"].removeprefix("git+")
        if "path" in source:
            source["path"] = str(folder / source["path"] / source.pop("subdirectory", ""))
        else:
            source.pop("editable", None)
        return source

    def _member(self, name: str) -> Path:
        for folder in (self.source, *self.source.parents):
            patterns = table(toml_or_empty(folder / "pyproject.toml"), "tool.uv.workspace.members")
            for member in (folder, *(path for each in patterns for path in folder.glob(each))):
                project = table(toml_or_empty(member / "pyproject.toml"), "project")
                if name_of(project.get("name", "")) == name_of(name):
                    return member
        raise ConfigError(f"it takes {name} from its workspace, which has no such member")

    def _read_pip_settings(self) -> None:
        """uv reads none of these, so it would look for a private name on the public index."""
        files = [Path(os.path.expandvars(name)).expanduser() for name in PIP_FILES]
        for pattern in ("pip.conf", "pip.ini", "*/pip.conf"):
            files += self.source.glob(pattern)
        for file in dict.fromkeys(files):
            parser = configparser.RawConfigParser(strict=False)
            try:
                parser.read(file, "utf-8-sig")
            except (configparser.Error, UnicodeError):  # its message would quote the line
                raise ConfigError(f"{file} cannot be read as pip's settings") from None
            for section in filter(parser.has_section, ("global", "install")):
                settings = {key.replace("_", "-"): value for key, value in parser.items(section)}
                self._read_options(settings, str(file), file.parent)
        for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL"):
            key = name.removeprefix("PIP_").lower().replace("_", "-")
            self._read_options({key: os.environ.get(name, "")}, name, self.source)
