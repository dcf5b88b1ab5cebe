"""The timetable and the stalls, which are pure."""

from itertools import pairwise
from statistics import mean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.engine.pacing.stalls import Stalls
from headroom.engine.schedule import timetable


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


def test_stalls_are_summed_in_part_and_after_forgetting():
    stalls = Stalls()
    stalls.add(1, 2)
    stalls.add(5, 8)
    assert [stalls.until(time) for time in (0, 1.5, 3, 6, 9)] == [0, 0.5, 1, 2, 4]

    stalls.forget(before=3)
    assert [stalls.until(time) for time in (3, 6, 9)] == [1, 2, 4]
