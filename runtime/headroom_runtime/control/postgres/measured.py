"""Choose the database of each service under load: the environment's, or a seeded copy."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from headroom_runtime.control.postgres import data_file, seeding
from headroom_runtime.control.postgres.checkout import Checkout
from headroom_runtime.control.postgres.copies import folders, lost_indexes, migrations
from headroom_runtime.control.postgres.copies.seeded import SeededCopy
from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.project import find_project
from headroom_runtime.tooling import migration_files

# Its URL, and what describes it to the load tool once the service has started.
Side = tuple[str, Callable[[], dict[str, Any]]]
_ON_THIS_MACHINE = re.compile(r"|127\..*|::1")


def given() -> Side:
    """That of the environment. It is never migrated or filled."""
    if data_file.typed_rows() is not None:
        raise ConfigError("ROWS is for a seeded copy; leave out either it or DATABASE_URL")
    url = DatabaseSettings.read(os.environ).database_url or ""

    def facts() -> dict[str, Any]:
        with seeding.connect(url) as database:
            ((backend,),) = database.execute("SELECT pg_backend_pid()")
            is_here = _ON_THIS_MACHINE.fullmatch(database.info.hostaddr)
            return {"rows": catalogue.estimates(database), "pid": is_here and _server_of(backend)}

    return url, facts


def _server_of(backend: int) -> int | None:
    """In a container, a process has another id than here."""
    pattern = rf"(?s)Name:\tpost(?:gres|master)\n.*\nPPid:\t(\d+)\n.*\nNSpid:[\t\d]*\t{backend}\n"
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if found := re.match(pattern, status.read_text(errors="replace")):
                return int(found[1])
    return None


def seeded(
    environ: Mapping[str, str], spare_cpus: int, cleanup: ExitStack, base: Path | None
) -> list[Side]:
    """With a base, both get the rows of its schema, and then the working tree migrates its own."""
    root = find_project().root
    data = data_file.in_effect(root)
    ours = Checkout(root, Path(sys.executable).parent, environ)
    if not base:
        copy = SeededCopy(ours, ours, data, spare_cpus, cleanup)
        data.refuse_unknown(seeding.table_names(copy.url))
        return [(copy.url, copy.facts)]
    theirs = Checkout(base, base / ".venv/bin", environ)
    filler = theirs if data_file.read(base).function == data.function else ours
    before, after = (SeededCopy(theirs, filler, data, spare_cpus, cleanup) for _ in range(2))
    changed = migration_files.changed(base, root)
    # A database does not run again what it has applied, so only a new one would show an edit.
    edited = [name for name in changed if (base / name).exists()]
    has_only_edits = bool(edited) and edited == changed
    may_have_new = theirs.schema_inputs != ours.schema_inputs and not has_only_edits
    ran = _migrate(after, ours) if may_have_new else []
    if not any(each.error for each in ran):
        after = SeededCopy(ours, ours, data, spare_cpus, cleanup) if edited else after
        data.refuse_unknown(seeding.table_names(after.url))
    change = {
        "migrations": [asdict(each) for each in ran],
        "edited": edited,
        "lost_indexes": lost_indexes.between(before.url, after.url),
    }
    return [(before.url, before.facts), (after.url, lambda: after.facts() | change)]


def _migrate(copy: SeededCopy, checkout: Checkout) -> list[migrations.Migration]:
    print("Running the working tree's migrations on its own copy", file=sys.stderr)
    ran = migrations.timed(copy.url, checkout)
    if error := next((each.error for each in ran if each.error), None):
        folders.refuse_if_full(copy.server.folder, error)
        print(f"They failed: {error}", file=sys.stderr)
    else:
        copy.fill_new_tables()
    return ran
