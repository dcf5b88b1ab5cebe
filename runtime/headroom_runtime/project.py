"""Find the project, and read what varies between services from its `[tool.headroom]`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dotenv import dotenv_values

from headroom_runtime.errors import ConfigError


@dataclass(frozen=True)
class Project:
    root: Path
    app: str
    interface: str
    extensions: tuple[str, ...] = ()  # modules with more settings for `serve` to check and show


def find_project() -> Project:
    """Look upwards from the working directory, then from this file (an editable install)."""
    for folder in (Path.cwd(), *Path.cwd().parents, *Path(__file__).parents):
        path = folder / "pyproject.toml"
        if not path.is_file():
            continue
        try:
            table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("headroom")
        except ValueError as error:
            raise ConfigError(f"{path} is not valid TOML: {error}") from None
        if table is None:
            continue
        if "app" not in table or table.get("interface") not in ("wsgi", "asgi"):
            raise ConfigError(f'{path}: [tool.headroom] needs app, and interface "wsgi" or "asgi"')
        return Project(folder, table["app"], table["interface"], tuple(table.get("extensions", ())))
    raise ConfigError("no pyproject.toml with [tool.headroom] here; run it in the project's folder")


def with_dotenv(root: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The environment over `.env`. An empty value hides nothing."""
    try:
        stored = dotenv_values(root / ".env", encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{root / '.env'} cannot be read as UTF-8 text: {error}") from None
    unset = {name: value for name, value in stored.items() if value and not environ.get(name)}
    return {**environ, **unset}
