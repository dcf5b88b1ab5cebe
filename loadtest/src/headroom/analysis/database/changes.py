"""Judges what a change does to the database: its migrations, its indexes and its statements."""

from collections.abc import Iterator

from headroom.analysis import unmeasured
from headroom.analysis.comparison.figures import LEAST_PAIRS
from headroom.analysis.database.facts import Database, Statement, Survey, is_large
from headroom.options.units import show_ms
from headroom.result import Check, Migration, Note

_LONG_BLOCK = 1.0  # seconds; requests then run out of connections
_FAR_MORE = 3  # times the rows that a statement read before


def migrations(database: Database) -> list[Migration]:
    def longest(blocked: dict[str, float]) -> float:
        return round(max(blocked.values(), default=0), 3)

    return [
        Migration(m.name, round(m.seconds, 3), longest(m.reads), longest(m.writes), [*m.writes])
        for m in database.migrations
    ]


def warnings(database: Database) -> Iterator[Note]:
    if database.edited:
        message = (
            f"{', '.join(database.edited[:3])} changed, so the new side was migrated from nothing; "
            "a database that has already run a migration does not run it again"
        )
        yield Note("migration_edited", message)
    for each in database.migrations:
        for blocked, what in ((each.reads, "reads and writes"), (each.writes, "writes")):
            table = max(blocked, key=blocked.__getitem__, default="")
            if blocked.get(table, 0) >= _LONG_BLOCK:
                time = show_ms(blocked[table] * 1000)
                message = f"the migration {each.name} blocked {what} of {table} for {time}"
                yield Note("migration_blocks", f"{message}, and will in the deploy too")
                break


def failed_migrations(database: Database) -> list[Check]:
    remedy = (
        "make that migration work on a table that has rows. If real rows cannot be like the "
        "seeded ones, fill that table with your own function in loadtest/data.toml."
    )
    return [
        Check("migration_fails", each.name, "fail", f"{each.name} failed: {each.error}", remedy)
        for each in database.migrations
        if each.error
    ]


def new_scans(base: Survey, new: Survey) -> list[Statement]:
    """The costliest first.

    What a statement reads depends on its values, so the base's worst call is what counts. One
    whose text has changed takes the place of one that has gone.
    """
    before = {each.fingerprint: each for each in base.statements}
    gone = before.keys() - {each.fingerprint for each in new.statements}
    found = []
    for each in sorted(new.statements, key=lambda each: -each.seconds):
        # A rarer one may have been sent to one side by chance, and its route is then too rare.
        if not each.scans_a_large_table or each.calls < LEAST_PAIRS:
            continue
        earlier = [each.fingerprint] if each.fingerprint in before else sorted(gone)
        alike = [key for key in earlier if _is_about_as_costly(before[key], each)]
        gone -= set(alike[:1])
        if not alike:
            found.append(each)
    return found


def _is_about_as_costly(old: Statement, new: Statement) -> bool:
    return old.most_rows.get(new.table or "", 0) * _FAR_MORE >= new.rows_read


def gaps(database: Database, base: Survey) -> Iterator[Check]:
    unused = (name for name in database.lost_indexes if name not in base.used_indexes)
    yield from unmeasured.check(
        "lost_index", [n for n in unused if is_large(database.lost_indexes[n])]
    )
    yield from unmeasured.check("unapplied", database.unapplied)
