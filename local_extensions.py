"""Never change this file: `cruft update` keeps the old version imported, and would break."""

from pathlib import Path

from cookiecutter.utils import simple_filter


@simple_filter
def absolute(path: str) -> str:
    """Hooks are rendered in the template's folder, so `"." | absolute` gives its path."""
    return str(Path(path).resolve())
