"""Looks into the database after the load: which statement cost the most, and does an index help?"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headroom.analysis import verdict
from headroom.analysis.database import changes, statements
from headroom.analysis.database.facts import Database, Survey, Use
from headroom.analysis.database.statements import Senders
from headroom.errors import CannotRun
from headroom.load.generator import LoadGenerator
from headroom.report.progress import Progress
from headroom.result import Check, Note, Result
from headroom.targets.database import inspector

_MOST_WARNINGS = 3
_IDLE = (
    "the load used no table of this database, so its rows played no part; "
    "an app with settings of its own must take its database from DATABASE_URL"
)


def diagnose(
    result: Result,
    database: Database,
    use: Use,
    load: LoadGenerator,
    measure_again: Callable[[], Result],
) -> None:
    """`use` is of the run that failed, if one did."""
    if result.has_reason(*verdict.CUT_SHORT) or not database.inspector:
        return
    with _or_a_warning(result):
        survey, senders = inspector.survey(database, use), load.profiles.senders
        if survey.is_idle and result.successes:
            result.warnings.append(Note("database_idle", _IDLE))
        culprit = None
        if found := result.diagnosis:
            culprit = statements.culprit(survey, use, found, result.limits.p99_ms or 0)
            found.statement = statements.sent_from(found, survey, senders)
        result.warnings += _other_scans(database, use, survey, senders, culprit)
        if not culprit:
            return
        result.diagnosis = found = statements.diagnosis(culprit, survey, senders)
        if result.server:
            result.server.shared_limit = True
        load.progress.say("trying indexes on the copy of the database")
        without_index, found.advice = found.advice, "run it again, to try indexes for it."
        if not (proof := inspector.find_index(database, use, culprit.fingerprint, keep=True)):
            found.advice = without_index
        else:
            load.progress.say(f"measuring again, with {proof.sql}")
            after = measure_again()
            if after.has_reason(*verdict.CUT_SHORT):
                raise CannotRun(after.reasons[0].message)
            statements.conclude(found, proof, result, after)


def _other_scans(
    database: Database, use: Use, survey: Survey, senders: Senders, culprit: object
) -> Iterator[Note]:
    scans = [each for each in survey.statements if each.scans_a_large_table and each is not culprit]
    for each in sorted(scans, key=lambda each: -each.seconds)[:_MOST_WARNINGS]:
        proof = inspector.find_index(database, use, each.fingerprint)
        found = statements.diagnosis(each, survey, senders)
        yield Note("scans_table", statements.warning(found, proof))


def judge_change(
    result: Result, databases: list[Database], use: Use, senders: Senders, progress: Progress
) -> None:
    """For a comparison. The database's checks come first, as they explain the routes' figures."""
    new = databases[1]
    result.warnings += changes.warnings(new)
    if result.has_reason(*verdict.CUT_SHORT):
        return
    before, after = (inspector.survey(database, use) for database in databases)
    scans = changes.new_scans(before, after)
    found = [statements.diagnosis(each, after, senders) for each in scans]
    for name in new.lost_indexes.keys() & before.used_indexes:
        result.warnings.append(Note("index_dropped", f"the base used the dropped index {name}"))
    checks = [Check("regression", f"{d.route}: rows read", "fail", d.message) for d in found]
    gaps = list(changes.gaps(new, before))
    if checks or gaps:
        result.checks = checks + [check for check in result.checks if check.verdict != "pass"]
        verdict.conclude(result, gaps)
    if scans:
        result.diagnosis = found[0]
        progress.say("trying indexes on the copy of the database")
        with _or_a_warning(result):
            if proof := inspector.find_index(new, use, scans[0].fingerprint):
                statements.offer(found[0], proof)


@contextmanager
def _or_a_warning(result: Result) -> Iterator[None]:
    """The verdict stands without this."""
    try:
        yield
    except CannotRun as error:
        message = f"the look into the database was not finished: {error}"
        result.warnings.append(Note("not_inspected", message))
