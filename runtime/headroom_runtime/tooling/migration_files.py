"""Find the files that decide what a project's tables are, whichever tool it migrates with."""

import os
import re
from hashlib import sha256
from pathlib import Path

from headroom_runtime.project import find_project, read_toml

_NOT_THE_APPS = re.compile(r"\..*|__pycache__|node_modules|venv|site-packages|headroom_runtime")
_KEEPS_A_FOLDER = re.compile(r"\b(migrate|upgrade)\b")


def migrations(root: Path) -> dict[str, str]:
    """Each file, with its hash."""
    alembic = read_toml(root / "pyproject.toml").get("tool", {}).get("alembic", {})
    folder = re.escape(alembic.get("script_location", "migrations").removeprefix("%(here)s/"))
    pattern = rf"(.*/)?(migrations?|alembic|{folder})/.*(?<!\.md)"
    if command := find_project(root).migrate:
        pattern += r"|.*\.sql"
        if not _KEEPS_A_FOLDER.search(command):  # such as one that calls create_all()
            pattern += r"|(?!tests/|loadtest/).*\.(py|sh)"
    return hashes(root, pattern)


def changed(before: Path, after: Path) -> list[str]:
    return sorted({name for name, _ in migrations(before).items() ^ migrations(after).items()})


def hashes(root: Path, pattern: str) -> dict[str, str]:
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not _NOT_THE_APPS.fullmatch(name))
        for path in (Path(folder, name) for name in sorted(files) if not name.startswith(".")):
            name = path.relative_to(root).as_posix()
            if re.fullmatch(pattern, name) and path.is_file():
                found[name] = sha256(path.read_bytes()).hexdigest()
    return found
