"""Seeded databases are kept in the project, under a hash of all that went into them."""

import fcntl
import json
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

from headroom_runtime.control.postgres import rows
from headroom_runtime.control.postgres.copies import folders
from headroom_runtime.control.postgres.rows.fill import Filled
from headroom_runtime.postgres import local

_KEPT = 3  # enough for a branch, its base, and another size
# Nothing here is worth keeping through a crash.
_QUICK = {
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "128MB",
    "autovacuum": "off",
}


def key(*inputs: object) -> str:
    version = subprocess.check_output([local.binaries() / "postgres", "--version"])
    digest = sha256(version + repr(inputs).encode())
    for source in sorted(Path(rows.__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def restore(root: Path, name: str, server: local.Server, seed: Callable[[str], Filled]) -> Filled:
    """Gives the server its data. If that is not cached, `seed` is given an empty one's URL."""
    with _locked(root / ".postgres") as cache:
        entry = cache / name
        if not entry.exists():
            _remove_old(cache)
            server.create("--no-sync")
            filled = seed(server.start(**_QUICK))
            server.stop()
            server.run("pg_resetwal", server.data)  # which deletes the old log
            with folders.naming_a_full_disk(cache):
                _store(server, filled, entry)
            return filled
        entry.touch()
        folders.copy_data(entry / "data", server)
        return Filled(**json.loads((entry / "filled.json").read_text()))


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / "seeded").mkdir(exist_ok=True)
    with (folder / "seeded.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder / "seeded"


def _remove_old(cache: Path) -> None:
    shutil.rmtree(cache / "partial", ignore_errors=True)
    newest_first = sorted(cache.iterdir(), key=lambda entry: -entry.stat().st_mtime)
    for entry in newest_first[_KEPT - 1 :]:
        shutil.rmtree(entry.rename(cache / "partial"))


def _store(server: local.Server, filled: Filled, entry: Path) -> None:
    partial = entry.with_name("partial")
    try:
        shutil.copytree(server.data, partial / "data", copy_function=shutil.copy)
        (partial / "filled.json").write_text(json.dumps(asdict(filled)))
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
