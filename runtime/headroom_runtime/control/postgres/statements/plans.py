"""Run a statement again on the quiet copy, undo it, and read its plan."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import psycopg

from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.control.postgres.rows.catalogue import Database, Table

Node = dict[str, Any]

_SECONDS_FOR_EXAMPLES = 1.0  # after which a statement's others are skipped
_RELATIONS = """
SELECT nspname, relname, coalesce(pg_partition_root(c.oid), c.oid)::oid
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p')
"""
# What the server runs to find the rows that refer to one that is deleted.
_CHILD_LOOKUPS = """
SELECT format('SELECT FROM %%s WHERE (%%s) = (SELECT %%s FROM %%s LIMIT 1)', conrelid::regclass,
    string_agg(quote_ident(ours.attname), ', '), string_agg(quote_ident(theirs.attname), ', '),
    confrelid::regclass)
FROM pg_constraint c, unnest(conkey, confkey) AS k (child, parent),
    pg_attribute ours, pg_attribute theirs
WHERE confrelid = %s AND conparentid = 0 AND (ours.attrelid, ours.attnum) = (conrelid, child)
    AND (theirs.attrelid, theirs.attnum) = (confrelid, parent)
GROUP BY c.oid
"""


@dataclass
class Scan:
    table: Table
    node: Node
    above: list[Node]  # the nearest first

    @property
    def rows(self) -> float:
        """That it looked at."""
        kinds = "Actual Rows", "Rows Removed by Filter", "Rows Removed by Index Recheck"
        return float(sum(self.node.get(kind, 0) for kind in kinds) * self.node["Actual Loops"])


@dataclass
class Replay:
    """The means of a statement's examples, and the plan of the one that read the most."""

    milliseconds: float
    rows: dict[str, float]  # read, of each table
    scans: list[Scan]
    plans: list[Node]
    examples: list[str]
    worst_example: str

    @property
    def all_rows(self) -> float:
        return sum(self.rows.values())

    def most_rows(self) -> Counter[str]:
        """Of each table, in the example that read the most."""
        return _rows_by_table(self.scans)

    @property
    def skips_rows(self) -> bool:
        """Whether it reads most of them only to get past an OFFSET."""
        return any(
            node["Node Type"] == "Limit"
            and node["Plans"][-1]["Actual Rows"] - node["Actual Rows"] > self.all_rows / 10
            for node, _ in _walk(self.plans)
        )


def _rows_by_table(scans: Iterable[Scan]) -> Counter[str]:
    rows: Counter[str] = Counter()
    for scan in scans:
        rows[scan.table.name] += round(scan.rows)
    return rows


def _walk(nodes: list[Node], above: tuple[Node, ...] = ()) -> Iterator[tuple[Node, list[Node]]]:
    for node in nodes:
        yield node, list(above)
        yield from _walk(node.get("Plans", []), (node, *above))


class Replayer:
    def __init__(self, database: Database) -> None:
        self.database = database
        tables = {table.oid: table for table in catalogue.tables(database)}
        relations = database.execute(_RELATIONS)
        self._tables = {(s, name): tables[root] for s, name, root in relations if root in tables}
        # With one process, the time that it takes is the CPU that it costs.
        database.execute("SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off")
        database.execute("SET log_min_duration_statement = -1; SET log_min_duration_sample = -1")

    def replay(self, examples: list[str]) -> Replay | None:
        """None if none of them can run again, as an insert of a unique value cannot."""
        runs, deadline = [], time.monotonic() + _SECONDS_FOR_EXAMPLES
        for example in examples:
            if plans := self._explain(example, is_timed=False):
                runs.append((example, plans))
            if time.monotonic() > deadline:
                break
        if not runs:
            return None
        scans = [list(self._scans(plans)) for _, plans in runs]
        rows = _rows_by_table(scan for each in scans for scan in each)
        worst = max(range(len(runs)), key=lambda run: sum(scan.rows for scan in scans[run]))
        return Replay(
            fmean(sum(plan["milliseconds"] for plan in plans) for _, plans in runs),
            {name: count / len(runs) for name, count in rows.items()},
            sorted(scans[worst], key=lambda scan: -scan.rows),
            runs[worst][1],
            [example for example, _ in runs],
            runs[worst][0],
        )

    def worst_step(self, example: str) -> str:
        """The one with the most time of its own. Timing each step slows them all."""

        def spent(node: Node) -> float:
            return float(node["Actual Total Time"] * node["Actual Loops"])

        nodes = [node for node, _ in _walk(self._explain(example, is_timed=True))]
        node = max(nodes, key=lambda n: spent(n) - sum(map(spent, n.get("Plans", []))), default={})
        subject = node.get("Relation Name") or node.get("Function Name")
        return f"{node.get('Node Type', '')}{f' on {subject}' if subject else ''}"

    def _scans(self, plans: list[Node]) -> Iterator[Scan]:
        for node, above in _walk(plans):
            if node["Node Type"].endswith("Scan") and (table := self._table_of(node)):
                yield Scan(table, node, above)

    def _table_of(self, node: Node) -> Table | None:
        return self._tables.get((node.get("Schema"), node.get("Relation Name")))

    def _explain(self, statement: str, is_timed: bool) -> list[Node]:
        options = f"ANALYZE, VERBOSE, FORMAT JSON, TIMING {is_timed}"
        runs: list[Node] = []
        try:
            # The first run may read from the disk, and plans with a cold catalogue.
            while len(runs) < 2 and sum(run["Execution Time"] for run in runs) < 500:
                with self.database.transaction(force_rollback=True):
                    self.database.execute("SET LOCAL statement_timeout = '60s'")
                    runs += self.database.execute(f"EXPLAIN ({options}) {statement}").fetchall()[0][
                        0
                    ]
        except psycopg.DatabaseError:
            return []
        milliseconds = min(run["Planning Time"] + run["Execution Time"] for run in runs)
        plans = [plan := runs[-1]["Plan"] | {"milliseconds": milliseconds}]
        # The row that it deleted under load is gone, so its foreign keys would now cost nothing.
        if plan.get("Operation") == "Delete" and (table := self._table_of(plan)):
            for (lookup,) in self.database.execute(_CHILD_LOOKUPS, [table.oid]).fetchall():
                plans += self._explain(lookup, is_timed)
        return plans
