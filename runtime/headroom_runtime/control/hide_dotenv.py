"""A pytest plugin: tests find `.env` empty, since it may hold the keys to real services."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import IO, Any

from dotenv.main import DotEnv

from headroom_runtime.config import env_file


def pytest_load_initial_conftests(early_config: Any) -> None:
    hidden, parse = Path(early_config.rootpath, ".env").resolve(), DotEnv.parse

    def parse_unless_hidden(file: DotEnv) -> Iterator[tuple[str, str | None]]:
        """`load_dotenv`, Flask and pydantic-settings all read through this."""
        return iter(()) if Path(file.dotenv_path or "").resolve() == hidden else parse(file)

    def open_unless_hidden(file: Any, **options: Any) -> IO[Any]:
        return StringIO() if Path(file).resolve() == hidden else Path(file).open(**options)

    env_file.hide(hidden)
    DotEnv.parse = parse_unless_hidden  # type: ignore[assignment,method-assign]
    with suppress(ImportError):  # django-environ has a parser of its own
        vars(import_module("environ.environ"))["open"] = open_unless_hidden
