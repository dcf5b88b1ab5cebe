"""Tell the load tool, as JSON, what a load cost its copy of the database."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psycopg

from headroom_runtime.control.postgres.rows import catalogue
from headroom_runtime.control.postgres.rows.catalogue import Database
from headroom_runtime.control.postgres.seeding import connect
from headroom_runtime.control.postgres.statements import indexes, log
from headroom_runtime.control.postgres.statements.plans import Replayer
from headroom_runtime.redaction.sql_text import without_literals

_MOST_STATEMENTS = 50
_TIME_TO_GET_QUIET = 10
_BUSY = """SELECT FROM pg_stat_activity
WHERE state = 'active' AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
_USED_TABLES = """SELECT FROM pg_stat_user_tables
WHERE seq_scan + coalesce(idx_scan, 0) + n_tup_ins > 0"""
_USED_INDEXES = "SELECT indexrelid::regclass::text FROM pg_stat_user_indexes WHERE idx_scan > 0"


def _await_quiet(database: Database) -> None:
    deadline = time.monotonic() + _TIME_TO_GET_QUIET
    while database.execute(_BUSY).rowcount and time.monotonic() < deadline:
        time.sleep(0.1)


def survey(database: Database, logged: dict[str, log.Sent]) -> dict[str, Any]:
    used = [name for (name,) in database.execute(_USED_INDEXES)]  # before the replays use more
    is_idle = not database.execute(_USED_TABLES).rowcount and not logged
    replayer, sizes, statements = Replayer(database), catalogue.estimates(database), []
    for key in sorted(logged, key=lambda key: -logged[key].milliseconds)[:_MOST_STATEMENTS]:
        sent = logged[key]
        text = " ".join(without_literals(sent.text).split())
        found: dict[str, Any] = {"fingerprint": key, "text": text, "calls": sent.calls}
        statements.append(found)
        if not (replay := replayer.replay(sent.examples)):
            continue
        # Alone it cannot take longer than under load.
        found["alone_ms"] = min(replay.milliseconds, sent.milliseconds / sent.calls)
        found["worst_step"] = replayer.worst_step(replay.worst_example)
        slowest = replayer.replay([sent.slowest[1]]) or replay
        found["most_rows"] = replay.most_rows() | slowest.most_rows()
        if replay.rows:
            table = max(replay.rows, key=replay.rows.__getitem__)
            found |= {"table": table, "table_rows": sizes[table], "skips_rows": replay.skips_rows}
            found["rows_read"] = round(replay.rows[table])
    return {"statements": statements, "used_indexes": used, "is_idle": is_idle}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("log", type=Path)
    parser.add_argument("since", type=float)
    parser.add_argument("until", type=float)
    parser.add_argument("--index-for", metavar="FINGERPRINT", help="look for an index instead")
    parser.add_argument("--keep", action="store_true", help="leave it built")
    options = parser.parse_args()
    with connect(options.url) as database:
        _await_quiet(database)
        logged = log.read(options.log, options.since, options.until)
        if options.index_for:
            proof = indexes.prove(
                Replayer(database), logged[options.index_for].examples, options.keep
            )
            print(json.dumps(proof and asdict(proof)))
        else:
            print(json.dumps(survey(database, logged)))


if __name__ == "__main__":
    try:
        main()
    except psycopg.Error as error:
        sys.exit(error.diag.message_primary or str(error))
