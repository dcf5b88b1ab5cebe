"""NAME_FILE gives the setting NAME from a file, such as a mounted secret."""

from collections.abc import Mapping
from pathlib import Path

from headroom_runtime.errors import ConfigError

MOST_CHARACTERS = 2**20  # what a mounted secret can hold


def from_file(name: str, path: str, also_given: str | None) -> str:
    """No message repeats the content, or the path, which may be a secret in the wrong variable."""
    file_named = f"{name}_FILE: the file that it names"
    try:
        with Path(path.strip()).open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise ConfigError(f"{file_named} cannot be read ({error.strerror})") from None
    except ValueError:
        raise ConfigError(f"{file_named} is not UTF-8 text") from None
    if len(text) > MOST_CHARACTERS:
        raise ConfigError(f"{file_named} is over 1 MiB")
    if not (text := text.strip()):
        raise ConfigError(f"{file_named} is empty")
    if also_given and also_given.strip() != text:
        raise ConfigError(f"{name} and {name}_FILE are both set, and differ; unset one")
    return text


def file_for(name: str, environ: Mapping[str, str]) -> str | None:
    # Many apps have a LOG_LEVEL_FILE or a LOG_FORMAT_FILE of their own, for the log in a file.
    return None if name.startswith("LOG_") else environ.get(f"{name}_FILE")
