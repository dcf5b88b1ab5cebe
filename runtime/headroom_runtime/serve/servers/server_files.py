"""Find the nginx, gunicorn and supervisor files. A project's own copy wins over the package's."""

from pathlib import Path

from headroom_runtime.errors import ConfigError

DEFAULTS = Path(__file__).parents[2] / "defaults"  # only in a wheel
PATTERNS = ("nginx/*.conf", "runtime/gunicorn.conf.py", "runtime/supervisord.conf")


def _under(folder: Path) -> dict[str, Path]:
    paths = (path for pattern in PATTERNS for path in folder.glob(pattern))
    return {str(path.relative_to(folder)): path for path in paths}


def find(root: Path) -> dict[str, Path]:
    """Each by its place in a project, such as nginx/app.conf."""
    found = _under(DEFAULTS) | _under(root)
    for name in ("nginx/nginx.conf", *PATTERNS[1:]):
        if name not in found:
            raise ConfigError(f"{root / name} is missing; restore it from git")
    return found


def overridden(root: Path) -> list[str]:
    return sorted(_under(DEFAULTS).keys() & _under(root).keys())
