"""The pure parts: timetable, histograms, stalls and sizing."""

import math
from itertools import pairwise
from statistics import mean, stdev

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.analysis import sizing
from headroom.engine.pacing import timetable
from headroom.engine.pacing.stalls import Stalls
from headroom.wire.histogram import bucket
from headroom.wire.tally import Ledger, Tally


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
            tally.add_successes("route", 0, bucket(ms), bucket(ms), 1)
        ledger.add(str(worker), msgspec.json.decode(msgspec.json.encode(tally), type=Tally))

    exact = sorted(ms for samples in samples_by_worker for ms in samples)
    for percent in (50, 95, 99, 100):
        expected = exact[math.ceil(len(exact) * percent / 100) - 1]
        assert ledger.total.latency.percentile(percent) == pytest.approx(expected, rel=0.005)


def test_a_long_run_keeps_every_second_and_no_warm_up_in_its_totals():
    ledger = Ledger(timeout=1)
    for second in range(-5, 300):
        tally = Tally()
        tally.add_successes("route", second, bucket(10), bucket(10), 1)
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


def test_sizing_shows_its_arithmetic():
    sized = sizing.size(capacity=400, work_ms=10, target=3000, utilisation=0.75)

    assert (sized.replicas, sized.max_in_flight) == (11, 64)
    assert sized.arithmetic == [
        "400/s x 75% utilisation = 300/s for each replica",
        "3,000/s / 300/s = 10.00, rounded up to 10",
        "10 + 1 that may be lost = 11 replicas",
        "400/s x (10 ms of work + 150 ms of queue) = 64 in flight",
    ]
