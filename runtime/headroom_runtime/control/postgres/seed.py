"""`make seed`: fill the development database, or write `data.toml` from another one's sizes."""

import os
import sys
from pathlib import Path

import psycopg

from headroom_runtime.control.postgres import data_file, seeding
from headroom_runtime.control.postgres.checkout import Checkout
from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres import local
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.project import find_project
from headroom_runtime.tooling.programs import exit_on_errors


def _counts_when_new(checkout: Checkout) -> dict[str, int]:
    """The tables that the migrations make, and the rows that they put in them."""
    with local.scratch() as url:
        checkout.run(url, "the migrations on a scratch database", "migrate")
        with seeding.connect(url) as database:
            counts = (
                (table.name, database.execute(f"TABLE {table.own_rows}").rowcount)
                for table in catalogue.tables(database)
            )
            return dict(counts)


def _refuse_data(url: str, checkout: Checkout) -> None:
    with seeding.connect(url) as database:
        used = [
            table for table in catalogue.tables(database) if catalogue.has_rows(database, table)
        ]
        when_new = _counts_when_new(checkout) if used else {}
        for table in used:
            usual = when_new.get(table.name, 0)
            found = database.execute(f"SELECT FROM {table.own_rows} LIMIT {usual + 1}").rowcount
            if not usual or found > usual:
                raise ConfigError(
                    f"the database holds data, in {table.name}, so it is left as it is. To start "
                    "the local one afresh, stop it and delete the folder .postgres/server"
                )


def fill_development(checkout: Checkout) -> int:
    data, url = data_file.in_effect(checkout.root), DatabaseSettings.load().database_url or ""
    if not (names := seeding.table_names(url)):
        raise ConfigError("the database has no tables; run `make migrate` first")
    data.refuse_unknown(names)
    _refuse_data(url, checkout)
    seeding.run_function(url, checkout, data.function)
    filled = seeding.add_rows(url, data)
    for name, why in (filled.unfilled | filled.short).items():
        print(f"{name} has only {filled.rows.get(name, 0):,} rows: {why}", file=sys.stderr)
    print(f"The database has {sum(filled.rows.values()):,} rows in {len(filled.rows)} tables")
    return 1 if filled.unfilled else 0


def write_sizes(url: str, checkout: Checkout) -> int:
    # make adds it for this command alone.
    import tomlkit  # type: ignore[import-not-found,unused-ignore]

    data_file.read(checkout.root)  # a broken file is named before any wait
    try:
        with seeding.connect(url) as database:
            database.read_only = True
            with database.transaction():
                database.execute(
                    "SET LOCAL statement_timeout = '30s'; SET LOCAL lock_timeout = '2s'"
                )
                sizes = catalogue.estimates(database)
    except (ConfigError, psycopg.Error) as error:
        raise ConfigError(f"FROM: {str(error).replace('DATABASE_URL', 'it')}") from None
    ours = _counts_when_new(checkout)
    if not (shared := [name for name in sizes if name in ours]):
        raise ConfigError("FROM: that database has none of the tables that the migrations make")
    path = checkout.root / data_file.FILE
    document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
    if (rows := data_file.typed_rows()) is not None:
        document["rows"] = rows
    document.setdefault("tables", {}).update(
        {name: min(sizes[name], data_file.MOST_ROWS) for name in shared}
    )
    path.write_text(tomlkit.dumps(document), "utf-8")
    if others := sorted(sizes.keys() - shared):
        print(f"Left out, as the migrations do not make them: {', '.join(others)}")
    total = sum(sizes[name] for name in shared)
    print(f"Wrote {data_file.FILE}, for {total:,} rows in {len(shared)} tables")
    return 0


if __name__ == "__main__":
    with exit_on_errors("seed: "):
        root, source = find_project().root, os.environ.pop("HEADROOM_FROM", "").strip()
        checkout = Checkout(root, Path(sys.executable).parent, os.environ)
        sys.exit(write_sizes(source, checkout) if source else fill_development(checkout))
