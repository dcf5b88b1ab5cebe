"""Asks the service's runtime about a database. Only a disposable copy is looked into."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec

from headroom.analysis.database.facts import Database, Proof, Survey, Use
from headroom.errors import CannotRun
from headroom.options import interrupt

# The make targets name a file here, which describes the database of each service that they start.
_VARIABLE = "HEADROOM_DATABASES"


def described(count: int) -> list[Database]:
    if not (file := os.environ.get(_VARIABLE)):
        return [Database()] * count
    return msgspec.json.decode(Path(file).read_bytes(), type=list[Database])


def survey(database: Database, use: Use) -> Survey:
    return msgspec.json.decode(_ask(database, use), type=Survey) if database.inspector else Survey()


def find_index(database: Database, use: Use, fingerprint: str, keep: bool = False) -> Proof | None:
    answer = _ask(database, use, "--index-for", fingerprint, *["--keep"][:keep])
    proof: Proof | None = msgspec.json.decode(answer, type=Proof | None)
    return proof


def _ask(database: Database, use: Use, *flags: str) -> str:
    """It has no time limit, as an index on a large table takes long to build."""
    command = [*database.inspector, str(use.since), str(use.until), *flags]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        while not interrupt.requested.is_set():
            with suppress(subprocess.TimeoutExpired):
                answer, complaint = process.communicate(timeout=0.2)
                if not process.returncode:
                    return answer
                raise CannotRun(complaint.strip().rpartition("\n")[2])
        process.kill()
    raise CannotRun(interrupt.MESSAGE)
