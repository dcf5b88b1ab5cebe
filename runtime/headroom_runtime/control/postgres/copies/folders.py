"""The temporary folders that copies lie in. They are large, so none may be left behind."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres import local

_PREFIX = "headroom-copy-"
_NO_SPACE = "No space left on device"
_NEARLY_FULL = 16 * 2**20  # bytes; one file of the write-ahead log
_LEAST_ROW = 40  # bytes


def _place() -> str:
    """/tmp is often in memory."""
    return os.environ.get("TMPDIR") or "/var/tmp"


@contextmanager
def temporary_server() -> Iterator[local.Server]:
    """It has no data yet. While this process lives, it holds a lock on the folder."""
    _remove_abandoned()
    server = local.Server(local.private_folder(_place(), _PREFIX))
    lock = os.open(server.folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with naming_a_full_disk(server.folder):
            yield server
    finally:
        _remove(server)
        os.close(lock)


def _remove(server: local.Server) -> None:
    server.stop("immediate")
    shutil.rmtree(server.folder, ignore_errors=True)


def _remove_abandoned() -> None:
    """Those of runs that were killed. An empty folder may be about to get its lock."""
    for data in Path(_place()).glob(f"{_PREFIX}*/data"):
        with suppress(OSError):
            lock = os.open(data.parent, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == local.user_id():
                    _remove(local.Server(data.parent))
            finally:
                os.close(lock)


def copy_data(source: Path, server: local.Server) -> None:
    shutil.copytree(source, server.data, copy_function=shutil.copy)
    local.hand_over(server.data, *server.data.rglob("*"))


def refuse_too_many(rows: int, folder: Path) -> None:
    if rows * _LEAST_ROW > (free := shutil.disk_usage(folder).free):
        raise ConfigError(
            f"{rows:,} rows cannot fit on the disk of {folder.parent}, which has "
            f"{free / 2**20:,.0f} MiB free; lower ROWS or the counts in loadtest/data.toml"
        )


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ConfigError, psycopg.Error) as error:
        refuse_if_full(folder, error)
        raise


def refuse_if_full(folder: Path, failure: object) -> None:
    """A server that has no room for its log stops, and its clients only see it go."""
    log = folder / "log"
    said = f"{failure} {log.read_text(errors='replace') if log.exists() else ''}"
    if _NO_SPACE in said or shutil.disk_usage(folder).free < _NEARLY_FULL:
        raise ConfigError(
            f"the disk of {folder.parent} is too full for the seeded database; free some space, "
            "or lower ROWS. Copies go to TMPDIR, and the cache to .postgres/seeded"
        ) from None
