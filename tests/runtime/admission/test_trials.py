"""A loop's trial, from 3 s to 4.5 s, is fair to it and to the other workers."""

import pytest

from headroom_runtime.admission.policy.shedder import Shedder

DEMAND, CAPACITY = 90, 30


def shedding_since(now):
    shedder = Shedder(2, is_paced=True)
    for number in range(2 * DEMAND):
        shedder.join(("old", number), now - 2 + number / DEMAND, now)
    while shedder.waiting:
        shedder.refuse(shedder.next_up(), now)
    return shedder


@pytest.mark.parametrize("began", [2.9, 3.1, 3.7])
def test_a_worker_that_begins_to_shed_about_then_holds_its_queue_as_the_others_do(began):
    shedder = shedding_since(began)
    shedder.review(3.8)
    shedder.join("new", 3.8, 3.8)

    assert shedder.overdue(4.4) is None


def test_a_worker_that_joined_late_is_not_judged_by_that_trial():
    shedder = shedding_since(3.1)
    shedder.join("new", 3.8, 3.8)

    assert shedder.overdue(4.6) == "new"
    assert shedder.is_shedding


@pytest.mark.parametrize(("rate", "is_overload"), [(DEMAND, True), (CAPACITY, False)])
def test_arrivals_that_a_busy_loop_has_yet_to_read_do_not_hide_an_overload(rate, is_overload):
    shedder = shedding_since(2.5)
    shedder.join("first", 2.6, 2.6)
    shedder.start("first", 2.6)
    for number in range(int(1.22 * rate)):  # those of the last 0.28 s are unread
        now = 3 + number / rate
        shedder.review(now)
        shedder.join(number, now, now)
        if number % (rate // CAPACITY) == 0:
            shedder.start(number, now)
    for _ in range(min(8, len(shedder.waiting))):
        shedder.start(shedder.next_up(), 4.3)
    shedder.review(4.5)
    shedder.review(4.6)

    assert not shedder.is_on_trial
    assert shedder.is_shedding == is_overload
