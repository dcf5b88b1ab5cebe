"""What the database's facts do to a verdict."""

import pytest
from msgspec import structs

from headroom import result
from headroom.analysis.database import changes, rows, statements
from headroom.analysis.database.facts import Database, Proof, RanMigration, Statement, Survey, Use
from headroom.analysis.diagnosis.profile import Frame, Sample
from headroom.analysis.fleet import database as database_sizing
from headroom.analysis.fleet import sizing
from headroom.report.content import advice, summary
from headroom.result import Check, Diagnosis, Latency

TEN_SECONDS = Use(0, 10)
LOOKUP = Statement("lookup", "SELECT 1", 5000, 0.05, "Index Scan on t", "t", 600_000, 1)
SCAN = Statement("scan", "SELECT 2", 100, 90, "Seq Scan on t", "t", 600_000, 600_000)
SCAN.most_rows = {"t": 600_000}
FRAME = Frame("src/desk/tickets.py", 88, "list_comments", "own")
PROOF = Proof("CREATE INDEX ON t (a);", 107, 0.24)
SENDERS = {Sample("GET /comments", "statement", "scan", False, False, (FRAME,)): 1.0}


def blamed(cause):
    return Diagnosis(cause, "GET /victim", "src/desk/other.py:5 in victim", "", "")


@pytest.fixture
def found(fixtures):
    return result.read(fixtures / "find.json")


@pytest.mark.parametrize(
    ("cause", "sent", "culprit"),
    [
        ("db_query", [LOOKUP, SCAN], SCAN),
        ("starved", [LOOKUP, SCAN], SCAN),
        ("cpu", [LOOKUP, SCAN], None),
        ("db_query", [structs.replace(LOOKUP, calls=200_000)], None),  # a query for each row
        ("db_query", [LOOKUP, structs.replace(SCAN, calls=5, alone_ms=9)], None),  # a lock
        ("db_query", [LOOKUP, rare := structs.replace(SCAN, calls=1)], rare),
        ("db_query", [], None),
    ],
)
def test_a_statement_is_blamed_only_if_its_own_work_explains_the_failure(cause, sent, culprit):
    assert statements.culprit(Survey(sent), TEN_SECONDS, blamed(cause), 250) == culprit


def test_the_diagnosis_names_the_line_that_sent_it_and_what_was_proved(found):
    found.diagnosis = diagnosis = statements.diagnosis(SCAN, Survey([LOOKUP, SCAN]), SENDERS)
    assert diagnosis.message == (
        "GET /comments reads all 600,000 rows of t, in list_comments(), src/desk/tickets.py:88"
    )
    assert diagnosis.index is None and "no index" in advice.next_step(found)

    before, after = (structs.replace(found, capacity=c, limited_by="server") for c in (31, 207))
    statements.conclude(diagnosis, PROOF, before, after)
    assert advice.next_step(found) == (
        "CREATE INDEX ON t (a); With it, the query took 0.24 ms in place of 107 ms, "
        "and the service held 207/s in place of 31/s."
    )


def test_an_index_is_withheld_if_the_service_does_no_better(found):
    def run(mean, verdict="fail"):
        latency = Latency(*[mean] * 5)
        return structs.replace(found, command="check", verdict=verdict, latency_ms=latency)

    def concluded(before, after):
        statements.conclude(diagnosis := blamed("db_query"), PROOF, before, after)
        return diagnosis

    second = Diagnosis("cpu", None, None, "the workers were full", "")
    little = concluded(
        found, structs.replace(found, capacity=found.capacity * 1.1, diagnosis=second)
    )
    assert little.index is None and "no better, since then the workers were full" in little.advice
    assert concluded(run(900), run(700)).index is None
    assert "still did not hold" in concluded(run(900), run(300)).proof
    assert "the service held" in concluded(run(900), run(9, "pass")).proof


def test_a_scan_is_new_unless_the_base_had_it_or_one_that_it_replaces():
    def new(base, now):
        return [each.fingerprint for each in changes.new_scans(Survey(base), Survey(now))]

    reworded = structs.replace(SCAN, fingerprint="reworded")
    assert new([LOOKUP], [LOOKUP, SCAN]) == ["scan"]
    assert new([structs.replace(SCAN, rows_read=5, most_rows={"t": 2000})], [SCAN]) == ["scan"]
    assert new([structs.replace(SCAN, rows_read=5)], [SCAN]) == []  # it scans for some values
    assert new([SCAN], [SCAN, reworded]) == ["reworded"]
    assert new([SCAN], [SCAN]) == new([SCAN], [reworded]) == []
    assert new([], [structs.replace(SCAN, rows_read=900, table_rows=900)]) == []


def test_what_a_comparison_did_not_measure_is_named():
    lost = {"used": 600_000, "unused": 600_000, "small": 50}
    database = Database(lost_indexes=lost, unapplied=["migrations/0002.py"])
    index, files = changes.gaps(database, Survey(used_indexes=["used"]))
    assert index.message.startswith("the index unused was dropped")
    assert files.verdict == index.verdict == "inconclusive" and "0002.py" in files.message


def test_a_long_block_is_a_warning():
    ran = [RanMigration("a", 9, {"t": 0.1}, {"t": 8}), RanMigration("b", 9, {"t": 0.2}, {"t": 0.2})]
    (warning,) = changes.warnings(Database(migrations=ran))
    assert "a blocked writes of t for 8,000 ms" in warning.message


def test_a_table_that_was_not_filled_is_named_and_ends_a_pass(found):
    assert found.verdict == "pass" and summary.data(found) == ""
    rows.add(found, Database({"books": 0}))
    assert found.verdict == "pass" and summary.data(found).startswith("no rows")
    rows.add(found, Database({"books": 5000, "signed": 0}, {"signed": "no value meets is_signed"}))
    assert found.verdict == "inconclusive" and "is_signed" in found.reasons[0].message
    assert summary.data(found) == "5,000 rows: books 5,000, and 1 other table"


def test_the_sizing_has_the_databases_cpus_and_says_which_runs_out_first(found):
    found.capacity, found.sizing = 500, sizing.size(500, 7000, 0.7)
    database_sizing.add(found, Use(cpus=0.25), 7000, 0.7)
    assert found.sizing.db_cpus == 5 and "database needs 5 CPUs" in summary.sizing_title(
        found.sizing
    )
    assert "service runs out first: one CPU of the database serves 4" in found.sizing.arithmetic[-1]

    found.sizing, found.checks = None, [Check("out_of_reach", "target", "fail", "too far")]
    database_sizing.add(found, Use(cpus=0.9), 7000, 0.7)
    assert "the database runs out first" in found.checks[0].message
    assert "18 CPUs for the database" in found.checks[0].message
