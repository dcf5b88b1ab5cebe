"""Read `.env`. Where python-dotenv would skip a line or drop a reference, this refuses.

No message repeats a value.
"""

import os
import re
from collections.abc import Mapping
from functools import partial
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values

from headroom_runtime.errors import ConfigError

# An entry is a line, or more if its value is quoted. python-dotenv reads each one that has a name.
ENTRY = re.compile(
    r"""(?=\S) (?:
        (?:export [^\S\n]+)?+ (?=\S)
        (?: (?P<name> '[^']+' | (?!')[^=\#\s]+ ) [^\S\n]*
            (?: = [^\S\n]*+ (?: '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" | (?!['"])[^\n]* ) )?
        )?+ [^\S\n]* (?:\#[^\n]*)? (?:\n|\Z)
        | (?P<unreadable> [^\n]+ )
    )""",
    re.VERBOSE | re.DOTALL,
)
REFERENCE = re.compile(r"\$\{([^}:]*)(?::-([^}]*))?\}")
UNREADABLE = "this line is not NAME=value; check its equals sign and its quotes"

_hidden: set[Path] = set()


def hide(path: Path) -> None:
    """From now on it reads as empty in this process."""
    _hidden.add(path.resolve())


def read(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    """Its values. In a reference, the environment wins, unless it is empty."""
    environ = {name: value for name, value in os.environ.items() if value}
    text = _text(path, encoding).removeprefix("\ufeff")
    values: dict[str, str] = {}
    for entry in ENTRY.finditer(text):
        parsed = dotenv_values(stream=StringIO(entry["name"] and entry[0]), interpolate=False)
        name, value = next(iter(parsed.items()), ("", None))
        try:
            if "\0" in entry[0]:
                raise ValueError("this line has a NUL character; save the file as UTF-8")
            if value is not None:
                known = {**os.environ, **values, **environ}
                values[name] = REFERENCE.sub(partial(_expand, name, known), value)
            # A name alone asks Docker to pass that variable on, and sets nothing here.
            elif entry["unreadable"] or (entry["name"] and not name.isidentifier()):
                raise ValueError(UNREADABLE)
        except ValueError as error:
            if name not in environ:  # or else the line has no effect
                line = text.count("\n", 0, entry.start()) + 1
                raise ConfigError(f"{path}, line {line}: {error}") from None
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


def _expand(name: str, known: Mapping[str, str], reference: re.Match[str]) -> str:
    other, default = reference.groups()
    if "${" in (default or ""):
        raise ValueError(f"{name} has a reference inside another; give that one its own line")
    if other in known or default is not None:
        return known.get(other) or default or ""
    # Anything but a name is more likely a piece of a password.
    missing = reference[0] if other.isidentifier() else "a variable"
    raise ValueError(
        f"{name} refers to {missing}, which is not set above it or in the environment; "
        "set it, or write a literal ${ as ${NOT_SET:-$}{"
    )
