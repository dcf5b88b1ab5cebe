"""The page says what the results say."""

import pytest

from benchmarks.shootout.page.files import draw
from benchmarks.shootout.plan import Choices
from benchmarks.shootout.publish import COMMITTED, shortfall
from benchmarks.shootout.results import Results
from benchmarks.stacks import ROOT

MACHINE = dict.fromkeys(("date", "processor", "system", "nginx", "wrk"), "x")
MACHINE |= dict.fromkeys(("cores", "memory_gb", "open_files", "somaxconn"), 1)


def results_of(folder, group, workload, rates):
    results = Results.begin(folder / "run.jsonl", Choices(seed=1), MACHINE)
    for name, rounds in rates.items():
        for number, rate in enumerate(rounds, 1):
            results.add({"cell": [name, group, workload, number], "rate": rate, "faults": {}})
    return results


def test_the_committed_page_is_drawn_from_the_committed_results():
    for name, text in draw(Results.read(ROOT / COMMITTED)).items():
        assert (ROOT / "docs" / name).read_text() == text, "run `make shootout-page`"


def test_the_page_is_short_and_the_tables_are_in_a_file_of_their_own():
    assert len((ROOT / "docs/shootout.md").read_text().split()) < 2000


def test_a_figure_is_the_median_of_its_rounds_with_their_range(tmp_path):
    results = results_of(tmp_path, "direct", "wait", {"gunicorn-gevent": [100, 4000, 9000]})
    assert "gevent x 3 | 4,000 (100-9,000) |" in draw(results)["shootout-results.md"]


@pytest.mark.parametrize(("hello", "wait", "wins"), [(101, 0, 1), (1, 101, 1), (100, 100, 0)])
def test_a_rival_that_beats_ours_at_either_workload_is_listed(tmp_path, hello, wait, wins):
    results = results_of(tmp_path, "nginx", "hello", {"ours-flask": [100], "bjoern": [hello]})
    for name, rate in (("ours-flask", 100), ("bjoern", wait)):
        results.add({"cell": [name, "nginx", "wait", 1], "rate": rate, "faults": {}})
    assert draw(results)["shootout.md"].count(f"| Flask, Bjoern | {hello} | {wait} |") == wins


def test_a_filtered_run_is_not_a_full_one(tmp_path):
    assert "lacks" in shortfall(results_of(tmp_path, "nginx", "wait", {"ours-flask": [1, 2, 3]}))
