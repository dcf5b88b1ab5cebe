"""Decides whether one statement is why a run failed, and has the words for it."""

from collections.abc import Mapping

from headroom.analysis.database.facts import Proof, Statement, Survey, Use
from headroom.analysis.diagnosis import blame
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import BACKGROUND, Frame, Sample
from headroom.options.units import show_ms, show_number, show_rate, show_share
from headroom.result import Diagnosis, Result

Senders = Mapping[Sample, float]  # the lines that sent statements, each with its fingerprint

_HEAVY_MS, _HEAVY_ROWS = 2, 1000  # a lookup by index is far below both
_BUSY = 0.25  # CPUs; with its bursts, such a statement holds up the others
_SLOW_ALONE = 0.25  # of the latency limit
_NEARLY_ALL = 0.9  # of a table's rows
_ON_THE_DATABASE = ("db_query", "db_pool")
# From inside the service, a busy database can also look like these.
_MAY_HIDE_IT = ("own_pool", "threads", "starved", "unknown")
_CLEARLY_MORE = 1.2  # times the capacity, or the successes
_CLEARLY_QUICKER = 2


def costliest(survey: Survey) -> Statement | None:
    return max(survey.statements, key=lambda each: each.seconds, default=None)


def culprit(survey: Survey, use: Use, diagnosis: Diagnosis, limit_ms: float) -> Statement | None:
    """Under load, one that waits behind another takes as long. So each is timed alone."""
    if diagnosis.cause not in (*_ON_THE_DATABASE, *_MAY_HIDE_IT):
        return None
    top = costliest(survey)
    is_heavy = top and (top.alone_ms >= _HEAVY_MS or top.rows_read >= _HEAVY_ROWS)
    if top and is_heavy and top.seconds >= (use.until - use.since) * _BUSY:
        return top
    slow = [each for each in survey.statements if each.alone_ms >= limit_ms * _SLOW_ALONE]
    return costliest(Survey(slow)) if diagnosis.cause in _ON_THE_DATABASE else None


def sent_from(diagnosis: Diagnosis, survey: Survey, senders: Senders) -> str | None:
    """The statement of the line that the service itself blamed."""
    for statement in sorted(survey.statements, key=lambda each: -each.seconds):
        _, frame = _sender(statement, senders)
        if frame and (diagnosis.location or "").startswith(f"{frame.file}:{frame.line} "):
            return statement.text if diagnosis.cause in _ON_THE_DATABASE else None
    return None


def _sender(statement: Statement, senders: Senders) -> tuple[str | None, Frame | None]:
    suspect = blame.leading({s: n for s, n in senders.items() if s.detail == statement.fingerprint})
    if not suspect:
        return None, None
    return None if suspect.route == BACKGROUND else suspect.route, suspect.frame


def diagnosis(statement: Statement, survey: Survey, senders: Senders) -> Diagnosis:
    """Its advice is for a statement that no index helps."""
    route, frame = _sender(statement, senders)
    advice = "no index that was tried helps: make that statement do less, or cache its result."
    if statement.skips_rows:
        advice = "no index can skip an OFFSET: page by key, as in WHERE id > :last ORDER BY id."
    seen = f"{route or 'a statement'} {_work(statement)}{',' if frame else ''}"
    found = Finding("db_query", seen, advice, route, frame).as_diagnosis()
    share = statement.seconds / (sum(each.seconds for each in survey.statements) or 1)
    found.statement = statement.text
    found.plan = (
        f"It takes {show_ms(statement.alone_ms)} alone, and {share:.0%} of the time of all "
        f"statements. Its plan's worst step is {statement.worst_step}."
    )
    return found


def _work(statement: Statement) -> str:
    read, size, table = statement.rows_read, statement.table_rows, statement.table
    if read < _HEAVY_ROWS:
        return f"keeps the database busy for {show_ms(statement.alone_ms)} with one statement"
    if read < size * _NEARLY_ALL:
        return f"reads {read:,} of the {size:,} rows of {table}"
    times = f" {read / size:,.0f} times over" if read >= 2 * size * _NEARLY_ALL else ""
    return f"reads all {size:,} rows of {table}{times}"


def offer(found: Diagnosis, proof: Proof, gain: str = "") -> None:
    found.index = found.advice = proof.sql
    found.proof = f"With it, {_quicker(proof)}{gain}."


def conclude(found: Diagnosis, proof: Proof, before: Result, after: Result) -> None:
    """From the same check or search, without the index and with it."""
    if gain := (_gain_in_capacity if after.command == "find" else _gain_at_one_rate)(before, after):
        return offer(found, proof, gain)
    times = show_number(proof.before_ms / proof.after_ms)
    found.advice = f"an index made that query {times} times as quick, but the service did no better"
    found.advice += f", since then {after.diagnosis.message}." if after.diagnosis else "."


def _quicker(proof: Proof) -> str:
    return f"the query took {show_ms(proof.after_ms)} in place of {show_ms(proof.before_ms)}"


def _gain_in_capacity(before: Result, after: Result) -> str | None:
    was, now = before.capacity or 0, after.capacity or 0
    if now <= was * _CLEARLY_MORE:
        return None
    least = "" if after.limited_by == "server" else "at least "
    instead = f"in place of {show_rate(was)}" if was else "where it had held no rate"
    return f", and the service held {least}{show_rate(now)} {instead}"


def _gain_at_one_rate(before: Result, after: Result) -> str | None:
    rate, was, now = show_rate(after.offered_rate or 0), before.latency_ms, after.latency_ms
    if not now:
        return None
    change = f"its p99 was {show_ms(now.p99)} in place of {show_ms(was.p99 if was else None)}"
    if before.failures:
        shares = (show_share(run.failures / (run.requests or 1)) for run in (after, before))
        change += ", and {} of the requests failed in place of {}".format(*shares)
    if after.verdict == "pass":
        return f", and the service held {rate}: {change}"
    is_quicker = not was or now.mean * _CLEARLY_QUICKER < was.mean
    if after.successes > before.successes * _CLEARLY_MORE or is_quicker:
        return f". The service still did not hold {rate}, but {change}"
    return None


def warning(found: Diagnosis, proof: Proof | None) -> str:
    growing = f"{found.message}, and gets slower as that table grows"
    return f"{growing}; with {proof.sql} {_quicker(proof)}" if proof else growing
