"""What the service's runtime says of a database."""

from dataclasses import dataclass

from msgspec import Struct

_LARGE = 10_000  # rows
_MUCH_OF_A_TABLE = 0.1


class RanMigration(Struct):
    name: str
    seconds: float
    # For how long each table could not be read, or written.
    reads: dict[str, float] = {}
    writes: dict[str, float] = {}
    error: str | None = None


class Database(Struct):
    rows: dict[str, int] | None = None
    # Each with the reason: tables that lack the rows that were asked for, and those that only
    # have fewer than a typical one.
    unfilled: dict[str, str] = {}
    short: dict[str, str] = {}
    pid: int | None = None  # of a server on this machine
    is_kept_away: bool = True  # from the service's CPUs
    inspector: list[str] = []  # a command, for a disposable copy alone
    # Of the new side in a comparison.
    migrations: list[RanMigration] = []
    lost_indexes: dict[str, int] = {}  # with the rows of each one's table
    # Files of migrations: those that it has not run, and those of the base that were changed.
    unapplied: list[str] = []
    edited: list[str] = []


class Statement(Struct):
    """All but its calls is of a replay on the quiet database, where it waits for nothing."""

    fingerprint: str
    text: str
    calls: float
    alone_ms: float = 0.0
    worst_step: str = ""
    table: str | None = None  # that it reads the most rows of
    table_rows: int = 0
    rows_read: int = 0
    skips_rows: bool = False
    most_rows: dict[str, int] = {}  # of each table, that one call was seen to read

    @property
    def seconds(self) -> float:
        return self.calls * self.alone_ms / 1000

    @property
    def scans_a_large_table(self) -> bool:
        return self.rows_read >= max(_LARGE, self.table_rows * _MUCH_OF_A_TABLE)


class Survey(Struct):
    statements: list[Statement] = []
    used_indexes: list[str] = []
    is_idle: bool = False


class Proof(Struct):
    sql: str
    before_ms: float
    after_ms: float


@dataclass
class Use:
    """The database during one run. The times are the wall clock's."""

    since: float = 0.0
    until: float = 0.0
    cpus: float | None = None
    cpus_allowed: int = 1


def is_large(rows: int) -> bool:
    return rows >= _LARGE
