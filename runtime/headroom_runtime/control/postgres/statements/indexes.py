"""Build the indexes that might help a statement, and keep those that are seen to."""

from collections.abc import Iterator
from dataclasses import dataclass

import psycopg

from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.control.postgres.rows.catalogue import Table
from headroom_runtime.control.postgres.statements import candidates
from headroom_runtime.control.postgres.statements.plans import Replay, Replayer, Scan

_MOST_ROUNDS = 3  # a join may need an index on each of its tables
_LEAST_ROWS = 1000
# How many times fewer rows each index must leave to read, and how many times quicker it must get.
_FEWER_ROWS, _QUICKER = 1.4, 2
_ABOUT_AS_GOOD = 2  # times the best one's rows, and this many more
_FEW_ROWS = 50
_EXTENSION = "CREATE EXTENSION IF NOT EXISTS pg_trgm;"
_KEYS = """SELECT pg_get_indexdef(indexrelid, k, false)
FROM pg_index, generate_series(1, indnkeyatts) k
WHERE indexrelid = format('%%I.%%I', %s::text, %s::text)::regclass"""


@dataclass(frozen=True)
class _Candidate:
    table: str
    is_partitioned: bool
    definitions: tuple[str, ...]

    def statements(self, for_production: bool = False) -> list[str]:
        how = " CONCURRENTLY" if for_production and not self.is_partitioned else ""
        needed = [_EXTENSION] if any(candidates.TRIGRAMS in d for d in self.definitions) else []
        return needed + [f"CREATE INDEX{how} ON {self.table} {each};" for each in self.definitions]


@dataclass
class Proof:
    sql: str
    before_ms: float
    after_ms: float


def prove(replayer: Replayer, examples: list[str], keep: bool) -> Proof | None:
    """The count of rows chooses among them, as it has no noise. The time must then agree."""
    if not (before := replayer.replay(examples)):
        return None
    database, now, chosen = replayer.database, before, []
    with database.transaction():
        for _ in range(_MOST_ROUNDS):
            tried = {each: _try(replayer, each, now) for each in dict.fromkeys(_of(replayer, now))}
            least = min(tried.values(), default=now.all_rows)
            if least * _FEWER_ROWS >= now.all_rows:
                break
            enough = min(least * _ABOUT_AS_GOOD + _FEW_ROWS, now.all_rows / _FEWER_ROWS)
            chosen.append(next(each for each, rows in tried.items() if rows <= enough))
            _build(replayer, chosen[-1])
            now = replayer.replay(before.examples) or now
        has_helped = chosen and now.milliseconds * _QUICKER < before.milliseconds
        if not (has_helped and keep):
            raise psycopg.Rollback
    if not has_helped:
        return None
    statements = dict.fromkeys(s for each in chosen for s in each.statements(for_production=True))
    return Proof(" ".join(statements), before.milliseconds, now.milliseconds)


def _of(replayer: Replayer, replay: Replay) -> Iterator[_Candidate]:
    for scan in replay.scans:
        if replay.rows[scan.table.name] >= _LEAST_ROWS and scan.rows:
            table = _described(replayer, scan.table)
            for definitions in candidates.for_scan(scan, _index_order(replayer, scan)):
                yield _Candidate(table.sql, table.is_partitioned, definitions)


def _described(replayer: Replayer, table: Table) -> Table:
    if not table.columns:
        catalogue.Reader(replayer.database).describe(table)
    return table


def _index_order(replayer: Replayer, scan: Scan) -> list[str]:
    if "Index Name" not in scan.node:
        return []
    name = scan.node["Schema"], scan.node["Index Name"]
    return [key for (key,) in replayer.database.execute(_KEYS, name)]


def _build(replayer: Replayer, candidate: _Candidate) -> None:
    replayer.database.execute(f"{' '.join(candidate.statements())} ANALYZE {candidate.table}")


def _try(replayer: Replayer, candidate: _Candidate, before: Replay) -> float:
    """The rows that the statement reads with it."""
    try:
        with replayer.database.transaction(force_rollback=True):
            _build(replayer, candidate)
            return (replayer.replay(before.examples) or before).all_rows
    except psycopg.DatabaseError as error:  # such as an expression that cannot be indexed
        if isinstance(error, psycopg.errors.DiskFull):
            raise
        return before.all_rows
