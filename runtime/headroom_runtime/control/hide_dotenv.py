"""A pytest plugin: tests find `.env` empty, since it may hold the keys to real services."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import IO, Any

from dotenv.main import DotEnv

from headroom_runtime.config.env_file import hidden

_parse = DotEnv.parse


def _parse_unless_hidden(file: DotEnv) -> Iterator[tuple[str, str | None]]:
    """`load_dotenv`, Flask and pydantic-settings all read through this."""
    is_hidden = file.dotenv_path and Path(file.dotenv_path).resolve() in hidden
    return iter(()) if is_hidden else _parse(file)


def _open_unless_hidden(file: Any, **options: Any) -> IO[Any]:
    return StringIO() if Path(file).resolve() in hidden else Path(file).open(**options)


def pytest_load_initial_conftests(early_config: object) -> None:
    hidden.add(Path(early_config.rootpath, ".env").resolve())  # type: ignore[attr-defined]
    DotEnv.parse = _parse_unless_hidden  # type: ignore[assignment,method-assign]
    with suppress(ImportError):  # django-environ has a parser of its own
        vars(import_module("environ.environ"))["open"] = _open_unless_hidden
