"""The page says what the results say."""

import pytest

from benchmarks.shootout.page.files import draw
from benchmarks.shootout.plan import Choices
from benchmarks.shootout.publish import COMMITTED, shortfall
from benchmarks.shootout.results import Results
from benchmarks.shootout.workloads import FLOOD, SWEEP
from benchmarks.stacks import ROOT

MACHINE = dict.fromkeys(("date", "processor", "system", "nginx", "wrk"), "x")
MACHINE |= dict.fromkeys(("cores", "memory_gb", "open_files", "somaxconn"), 1)


def results_of(folder, group, workload, rates, faults=None):
    results = Results.begin(folder / "run.jsonl", Choices(seed=1), MACHINE)
    for name, rounds in rates.items():
        for number, rate in enumerate(rounds, 1):
            results.add(
                {"cell": [name, group, workload, number], "rate": rate, "faults": faults or {}}
            )
    return results


def row(results, start):
    return next(x for x in draw(results)["shootout.md"].splitlines() if x.startswith(f"| {start}"))


def test_the_committed_page_is_drawn_from_the_committed_results():
    if not (ROOT / COMMITTED).exists():
        assert not (ROOT / "docs/shootout.md").exists()
        pytest.skip("no results have been published")
    for name, text in draw(Results.read(ROOT / COMMITTED)).items():
        assert (ROOT / "docs" / name).read_text() == text, "run `make shootout-page`"


@pytest.mark.parametrize(
    ("rates", "ending"),
    [([100, 5000, 9000], "| 5.00 | **holds** |"), ([100, 4000, 9000], "| 4.00 | does not hold |")],
)
def test_a_published_ratio_is_judged_by_the_medians(tmp_path, rates, ending):
    results = results_of(
        tmp_path, "direct", "wait", {"gunicorn-gevent": rates, "flask-dev": [1000]}
    )
    assert row(results, "100 ms wait: gunicorn with gevent").endswith(ending)
    assert f"| {rates[1]:,} (100-9,000) |" in row(results, "Flask, gunicorn gevent")
    assert row(results, "100 ms wait: Go").endswith("| not measured |  |")


@pytest.mark.parametrize(
    ("rate", "faults", "verdict"),
    [(150, {}, "met"), (149, {}, "missed"), (300, {"unanswered": 1}, "missed")],
)
def test_a_target_needs_its_ratio_and_no_error(tmp_path, rate, faults, verdict):
    rates = {"ours-flask": [rate], "textbook-flask": [100]}
    results = results_of(tmp_path, "nginx", "wait", rates, faults)
    assert f"(at least 1.5: {verdict})" in row(results, "req/s, 100 ms wait")


def test_a_filtered_run_is_not_a_full_one(tmp_path):
    assert "lacks" in shortfall(results_of(tmp_path, "nginx", "wait", {"ours-flask": [1, 2, 3]}))


def test_a_rate_of_zero_is_a_measurement(tmp_path):
    results = results_of(tmp_path, "direct", "wait", {"gunicorn-gevent": [900], "flask-dev": [0]})
    assert row(results, "100 ms wait: gunicorn with gevent").endswith("| ∞ | **holds** |")


@pytest.mark.parametrize(("unanswered", "verdict"), [(5000, "does not hold"), (5001, "**holds**")])
def test_a_run_too_short_to_reach_every_connection_is_not_held_against_gunicorn(
    tmp_path, unanswered, verdict
):
    results = results_of(tmp_path, "direct", "wait", {})
    for name in SWEEP:
        faults = {"unanswered": unanswered} if name == FLOOD else {}
        results.add({"cell": ["gunicorn-sync", "direct", name, 1], "rate": 1000, "faults": faults})
    assert row(results, "gunicorn's errors (sync)").endswith(f"| {verdict} |")
