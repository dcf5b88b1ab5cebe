"""Says which rows a result was measured on, and which it lacked."""

from headroom.analysis import unmeasured, verdict
from headroom.analysis.database.facts import Database
from headroom.result import Check, Note, Result


def gaps(database: Database) -> list[Check]:
    named = [f"{table} ({why})" for table, why in database.unfilled.items()]
    return list(unmeasured.check("unfilled", named))


def add(result: Result, database: Database) -> None:
    result.data = database.rows
    verdict.conclude(result, [check for check in gaps(database) if check not in result.checks])
    for table, why in database.short.items():
        count = (database.rows or {}).get(table, 0)
        result.warnings.append(Note("few_rows", f"{table} has only {count:,} rows, as {why}"))
    if not database.is_kept_away:
        message = "the database is another user's, so it could not be kept off the service's CPUs"
        result.warnings.append(Note("not_pinned", message))
