"""The pure parts: timetable, histograms, stalls, search and sizing."""

import math
import random
from itertools import pairwise
from statistics import mean, stdev

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom import search, sizing, timetable
from headroom.result import Step
from headroom.stalls import Stalls
from headroom.tally import Ledger, Tally


@given(rate=st.integers(1, 500), workers=st.integers(1, 7))
def test_the_workers_timetables_interleave_into_one(rate, workers):
    parts = (timetable.even(rate / workers, -1, 2, n / workers) for n in range(workers))
    slots = sorted(slot for part in parts for slot in part)

    assert slots == pytest.approx([n / rate for n in range(-rate, 2 * rate)])
    assert sum(slot >= 0 for slot in slots) == 2 * rate


def test_poisson_gaps_are_exponential_and_repeat_with_the_seed():
    slots = list(timetable.poisson(1000, 0, 20, "1"))
    gaps = [b - a for a, b in pairwise(slots)]

    assert (mean(gaps), stdev(gaps)) == pytest.approx((0.001, 0.001), rel=0.03)
    assert slots == list(timetable.poisson(1000, 0, 20, "1"))
    assert slots != list(timetable.poisson(1000, 0, 20, "2"))


@given(st.lists(st.lists(st.floats(0.05, 600_000), min_size=1), min_size=1, max_size=5))
def test_merged_percentiles_are_within_one_per_cent(samples_by_worker):
    ledger = Ledger(timeout=10)
    for worker, samples in enumerate(samples_by_worker):
        tally = Tally()
        for ms in samples:
            tally.succeed("route", 0, ms, ms)
        ledger.add(str(worker), msgspec.json.decode(msgspec.json.encode(tally), type=Tally))

    exact = sorted(ms for samples in samples_by_worker for ms in samples)
    for percent in (50, 95, 99, 100):
        expected = exact[math.ceil(len(exact) * percent / 100) - 1]
        assert ledger.total.latency.percentile(percent) == pytest.approx(expected, rel=0.005)


def test_a_long_run_keeps_every_second_and_no_warm_up_in_its_totals():
    ledger = Ledger(timeout=1)
    for second in range(-5, 300):
        tally = Tally()
        tally.succeed("route", second + 0.5, 10, 10)
        tally.fail("route", second - 0.5 + (second == -5), "late", False)
        ledger.add("worker", tally)

    timeline = ledger.timeline()
    assert [point.second for point in timeline] == list(range(-5, 300))
    assert sum(point.requests for point in timeline) == 610
    assert (ledger.total.latency.total, ledger.total.failures) == (300, 299)


def test_stalls_are_summed_in_part_and_after_forgetting():
    stalls = Stalls()
    stalls.add(1, 2)
    stalls.add(5, 8)
    assert [stalls.until(time) for time in (0, 1.5, 3, 6, 9)] == [0, 0.5, 1, 2, 4]

    stalls.forget(before=3)
    assert [stalls.until(time) for time in (3, 6, 9)] == [1, 2, 4]


def run_search(verdict_at, first=100, highest=1e6):
    steps = []
    while rate := search.next_rate(steps, first, 1, highest):
        figures = {"requests": 1, "failures": 0, "latency_ms": None, "achieved_rate": rate}
        steps.append(Step(offered_rate=rate, verdict=verdict_at(rate), reasons=[], **figures))
    return steps


@given(st.floats(2, 70_000))
def test_the_search_confirms_a_rate_within_ten_per_cent_in_twelve_steps(capacity):
    steps = run_search(lambda rate: "pass" if rate <= capacity else "fail")

    found = search.bracket(steps)
    assert 0.9 * capacity <= found.low <= capacity < found.high
    assert (found.passes, search.limited_by(steps, 1e6)) == (2, "server")
    assert len(steps) <= 12


@given(st.integers(), st.floats(1, 5000))
def test_on_an_erratic_server_the_search_ends_below_every_failure(seed, highest):
    chance = random.Random(seed)
    steps = run_search(lambda _: chance.choice(["pass", "fail", "inconclusive"]), highest=highest)

    assert len(steps) <= 12
    assert all(step.offered_rate <= highest for step in steps)
    assert all(s.offered_rate > search.bracket(steps).low for s in steps if s.verdict == "fail")


def test_a_rate_that_fails_its_confirmation_is_given_up():
    tried = set()

    def lucky_once(rate):
        first_time = rate not in tried
        tried.add(rate)
        return "pass" if rate <= (210 if first_time else 200) else "fail"

    found = search.bracket(run_search(lucky_once))
    assert (found.low, found.high, found.passes) == (199, 206, 2)


@pytest.mark.parametrize(
    ("verdict_at", "highest", "limit"),
    [
        (lambda rate: "pass", 1234, "max_rate"),
        (lambda rate: "pass" if rate < 500 else "inconclusive", 1e6, "generator"),
        (
            lambda rate: "pass" if rate < 500 else "fail" if rate < 800 else "inconclusive",
            1e6,
            "server",
        ),
    ],
)
def test_the_search_names_what_set_the_limit(verdict_at, highest, limit):
    assert search.limited_by(run_search(verdict_at, highest=highest), highest) == limit


def test_sizing_shows_its_arithmetic():
    sized = sizing.size(capacity=400, work_ms=10, target=3000, utilisation=0.75)

    assert (sized.replicas, sized.max_in_flight) == (11, 64)
    assert sized.arithmetic == [
        "400/s x 75% utilisation = 300/s for each replica",
        "3,000/s / 300/s = 10.00, rounded up to 10",
        "10 + 1 that may be lost = 11 replicas",
        "400/s x (10 ms of work + 150 ms of queue) = 64 in flight",
    ]
