"""Put a project's files back if a command fails part of the way through."""

import shutil
from contextlib import ExitStack, suppress
from pathlib import Path


def restoring(root: Path, *names: str) -> ExitStack:
    """The files are put back as its block ends, unless that calls `pop_all`."""
    undo = ExitStack()
    for file in map(root.joinpath, names):
        if file.exists():
            undo.callback(file.write_bytes, file.read_bytes())
        else:
            undo.callback(remove, file)
    return undo


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
