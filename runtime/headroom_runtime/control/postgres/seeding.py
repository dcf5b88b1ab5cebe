"""Give a migrated database its rows: first the user's own, and then made-up ones."""

import sys
import time
from collections.abc import Collection

import psycopg

from headroom_runtime.control.postgres.checkout import Checkout
from headroom_runtime.control.postgres.data_file import DataFile
from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.control.postgres.rows.catalogue import Database
from headroom_runtime.control.postgres.rows.fill import Filled, fill
from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres.settings import DatabaseSettings, for_writable_host

_SECONDS_BETWEEN_LINES = 2  # in a log; a terminal's one line is written over


def connect(url: str) -> Database:
    options = DatabaseSettings(url).connect_args()
    try:
        return psycopg.connect(**for_writable_host(options) or options, autocommit=True)
    except psycopg.OperationalError as error:
        raise ConfigError(f"the database cannot be reached: {error}") from None


def table_names(url: str) -> list[str]:
    with connect(url) as database:
        return [table.name for table in catalogue.tables(database)]


def run_function(url: str, checkout: Checkout, function: str | None) -> None:
    if function:
        checkout.run(url, f"the function {function}", "job", function)


def add_rows(url: str, data: DataFile, done: Collection[str] = ()) -> Filled:
    """To the empty tables, but for those that are `done`."""
    counts = data.counts(table_names(url))
    progress = _Progress()
    with connect(url) as database:
        try:
            return fill(database, {k: n for k, n in counts.items() if k not in done}, progress.show)
        except psycopg.Error as error:
            raise ConfigError(f"seeding failed: {error}") from None
        finally:
            progress.clear()


class _Progress:
    def __init__(self) -> None:
        self._shown = -float("inf")

    def show(self, step: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[KSeeding: {step[:70]}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() > self._shown + _SECONDS_BETWEEN_LINES:
            print(f"Seeding: {step}", file=sys.stderr)
            self._shown = time.monotonic()

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
