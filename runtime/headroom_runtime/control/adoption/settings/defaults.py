"""Save settings in the project's pyproject.toml, each with its reasons."""

import re
import textwrap
from collections.abc import Iterable

from headroom_runtime.project import find_project

TABLE = "[tool.headroom.defaults]"
WIDTH = 100
CARRIED_OVER = "As the app's gunicorn settings had it"


def set_default(name: str, value: str, reasons: Iterable[str]) -> bool:
    """What the project's owner has set stays. What was only carried over gives way."""
    pyproject = find_project().root / "pyproject.toml"
    text, old = pyproject.read_text("utf-8"), find_project().defaults.get(name)
    text, replaced = re.subn(rf"\n# {CARRIED_OVER}\.\n{name} = .*", "", text)
    if old == value or (old and not replaced):
        return False
    sentences = (f"{each[0].upper()}{each[1:]}." for each in reasons)
    lines = (line for each in sentences for line in textwrap.wrap(each, WIDTH - len("# ")))
    comment = "".join(f"\n# {line}" for line in lines)
    text = text if TABLE in text else f"{text.rstrip()}\n\n{TABLE}\n"
    pyproject.write_text(text.replace(TABLE, f'{TABLE}{comment}\n{name} = "{value}"', 1), "utf-8")
    return True
