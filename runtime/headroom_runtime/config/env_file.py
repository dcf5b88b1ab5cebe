"""Read `.env`. Where python-dotenv would skip a line or drop a reference, this refuses.

No message repeats a value.
"""

import os
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from headroom_runtime.errors import ConfigError

_hidden: set[Path] = set()


def hide(path: Path) -> None:
    """From now on it reads as empty in this process."""
    _hidden.add(path.resolve())


def read(path: Path, encoding: str = "utf-8-sig") -> dict[str, str]:
    """Its values. In a reference, the environment wins, unless it is empty."""
    environ = {name: value for name, value in os.environ.items() if value}
    values: dict[str, str] = {}
    for entry in parse_stream(StringIO(_text(path, encoding))):
        try:
            _check_form(entry)
            if entry.key and entry.value is not None:
                known = {**os.environ, **values, **environ}
                values[entry.key] = _expand(entry.key, entry.value, known)
        except ValueError as error:
            if entry.key in environ:  # the line has no effect
                continue
            raise ConfigError(f"{path}, line {_line_number(entry)}: {error}") from None
    return values


def _text(path: Path, encoding: str) -> str:
    try:
        return "" if path.resolve() in _hidden else path.read_text(encoding)
    except (FileNotFoundError, IsADirectoryError):  # some call their virtual environment .env
        return ""
    except OSError as error:
        raise ConfigError(f"{path} cannot be read ({error.strerror})") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _check_form(entry: Binding) -> None:
    if "\0" in entry.original.string:
        raise ValueError("this line has a NUL character; save the file as UTF-8")
    # A name alone asks Docker to pass that variable on, and sets nothing here.
    is_stray_text = entry.key and entry.value is None and not entry.key.isidentifier()
    if entry.error or is_stray_text:
        raise ValueError("this line is not NAME=value; check its equals sign and its quotes")


def _expand(name: str, value: str, known: Mapping[str, str]) -> str:
    parts = []
    for part in parse_variables(value):
        if not isinstance(part, Variable):
            parts.append(part.resolve(known))
        elif "${" in (part.default or ""):
            raise ValueError(f"{name} has a reference inside another; give that one its own line")
        elif part.name in known or part.default is not None:
            parts.append(known.get(part.name) or part.default or "")
        else:
            # Anything but a name is more likely a piece of a password.
            missing = f"${{{part.name}}}" if part.name.isidentifier() else "a variable"
            raise ValueError(
                f"{name} refers to {missing}, which is not set above it or in the environment; "
                "set it, or write a literal ${ as ${NOT_SET:-$}{"
            )
    return "".join(parts)


def _line_number(entry: Binding) -> int:
    """An entry begins with the empty lines before it."""
    text = entry.original.string
    return entry.original.line + text.removesuffix(text.lstrip()).count("\n")
