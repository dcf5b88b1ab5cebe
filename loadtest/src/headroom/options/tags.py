"""The tags that were typed, and those that Locust would take from its own configuration.

The rest of that configuration is ignored, but a task that is excluded there may be dangerous.
"""

import os
import re
import tomllib
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import configargparse

from headroom.errors import CannotRun
from headroom.options.settings import Settings
from headroom.wire.messages import Tags


def chosen(settings: Settings) -> list[Tags]:
    """Those that count for more come first."""
    if not settings.locustfile:
        return []
    wanted, excluded = list(chain(*settings.tags)), list(chain(*settings.exclude_tags))
    environ = {key: os.environ.get(f"LOCUST_{key.upper()}") for key in ("tags", "exclude_tags")}
    found = [Tags("", wanted, excluded, is_typed=True), _tags("the environment", environ)]
    folders = dict.fromkeys([Path.cwd(), settings.locustfile.absolute().parent])
    files = [folder / name for folder in folders for name in ("pyproject.toml", "locust.conf")]
    for file in (*files, Path("~/.locust.conf").expanduser()):
        if file.is_file():
            found.append(_tags(file.name, _read(file)))
    return found


def _read(file: Path) -> Mapping[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if "tags" not in text:
            return {}
        if file.suffix == ".toml":
            return dict(tomllib.loads(text).get("tool", {}).get("locust", {}))
        return dict(configargparse.DefaultConfigFileParser().parse(text.splitlines()))
    except (OSError, ValueError, configargparse.ConfigFileParserException) as error:
        raise CannotRun(f"cannot read {file}, which may exclude tasks by tag: {error}") from None


def _tags(source: str, table: Mapping[str, Any]) -> Tags:
    table = {key.lstrip("-").replace("-", "_"): value for key, value in table.items()}
    wanted, excluded = (
        re.findall(r"""[^\s,\[\]"']+""", str(table.get(key) or ""))
        for key in ("tags", "exclude_tags")
    )
    return Tags(source, wanted, excluded)
