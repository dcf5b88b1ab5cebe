"""Counts and histograms, added up over workers."""

import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.wire.histogram import bucket
from headroom.wire.tally import Ledger, Tally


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
        tally.fail("route", second - 1 + (second == -5), False)
        ledger.add("worker", tally)

    timeline = ledger.timeline()
    assert [point.second for point in timeline] == list(range(-5, 300))
    assert sum(point.requests for point in timeline) == 610
    assert (ledger.total.latency.total, ledger.total.failures) == (300, 299)
