"""Find the project, and read what varies between services from its own files."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from headroom_runtime.config import env_file, native_threads, parsers
from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError


@dataclass(frozen=True)
class Project:
    root: Path
    app: str
    interface: str
    extensions: tuple[str, ...] = ()  # modules with more settings for `serve` to check and show
    defaults: Mapping[str, str] = field(default_factory=dict, hash=False)
    name: str = "service"
    migrate: str | None = None  # the app's own command, in place of Alembic's upgrade

    @property
    def has_database(self) -> bool:
        return "headroom_runtime.postgres.settings" in self.extensions

    def environ(self) -> dict[str, str]:
        """The environment, over `.env`, over the project's own defaults."""
        return _over(with_dotenv(self.root, os.environ), self.defaults)


def find_project(start: Path | None = None) -> Project:
    """Look upwards from the working directory, then from this file (an editable install)."""
    start = start or Path.cwd()
    for folder in (start, *start.parents, *Path(__file__).parents):
        path = folder / "pyproject.toml"
        if not path.is_file():
            continue
        document = read_toml(path)
        if (table := document.get("tool", {}).get("headroom")) is None:
            continue
        if "app" not in table or table.get("interface") not in ("wsgi", "asgi"):
            raise ConfigError(f'{path}: [tool.headroom] needs app, and interface "wsgi" or "asgi"')
        extensions, defaults = tuple(table.get("extensions", ())), _defaults(table, path)
        name = document.get("project", {}).get("name", folder.name)
        migrate = table.get("migrate")
        if migrate is not None and not (isinstance(migrate, str) and migrate.strip()):
            example = 'migrate = "python manage.py migrate"'
            raise ConfigError(f"{path}: migrate is not a command; write it like {example}")
        app, interface = table["app"], table["interface"]
        return Project(folder, app, interface, extensions, defaults, name, migrate)
    raise ConfigError("no pyproject.toml with [tool.headroom] here; run it in the project's folder")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def _defaults(table: Mapping[str, object], path: Path) -> dict[str, str]:
    given, where = table.get("defaults", {}), f"{path}: [tool.headroom.defaults]"
    if not isinstance(given, dict):
        raise ConfigError(f'{where} must be a table, with lines like WORKER_MODEL = "threads"')
    defaults = {name.upper(): str(value) for name, value in given.items()}
    known = {*(spec.name.upper() for spec in fields(Settings)), *native_threads.VARIABLES}
    if unknown := defaults.keys() - known:
        raise ConfigError(f"{where} has {min(unknown)}, which is not in docs/settings.md")
    return defaults


def latency_limit(root: Path) -> float | None:
    """It gets a bucket in the histogram. A file that the load tool would refuse stops nothing."""
    try:
        limits = read_toml(root / "loadtest/capacity.toml")
        text = limits["p99"].strip().lower().replace("milli", "m").replace("_", "")
        return parsers.timeout(re.sub("(?<=s)ec[a-z]*$", "", text))  # it takes "2 seconds" too
    except (ConfigError, OSError, ValueError, KeyError, AttributeError):
        return None


def with_dotenv(root: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The environment over `.env`. An empty value hides nothing."""
    return _over(environ, env_file.read(root / ".env"))


def _over(environ: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    unset = {name: value for name, value in stored.items() if value and not environ.get(name)}
    return {**environ, **unset}
