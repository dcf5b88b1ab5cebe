"""Put a project's files back if a command fails part of the way through."""

import shutil
from contextlib import ExitStack, suppress
from pathlib import Path


def restore_on(undo: ExitStack, file: Path) -> None:
    if file.exists():
        undo.callback(file.write_bytes, file.read_bytes())
    else:
        undo.callback(remove, file)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
