"""The policy on a made-up loop and pool, with seeded arrivals."""

from math import inf
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom_runtime.admission.pool_queue import PoolQueue, Ticket
from tests.support.simulated import START_COST, Loop, Pool, Request, goodput, poisson

seeds = pytest.mark.parametrize("random", [1, 2, 3], indirect=True)
SHAPES = {
    "work, then wait": (0.006, 0.02, 0),
    "wait, then work": (0, 0.05, 0.03),
    "wait, work, wait": (0, 0.05, 0.03, 0.02, 0),
    "long work": (0.1,),
}
shapes = pytest.mark.parametrize("steps", SHAPES.values(), ids=SHAPES)
pools = pytest.mark.parametrize(("size", "hold"), [(40, 0.5), (7, 0.1), (1, 0.02)])


@pytest.fixture
def random(request):
    return Random(request.param)


def capacity(steps):
    return 1 / (sum(steps[::2]) + START_COST)


def refused(requests):
    return [each for each in requests if each.is_refused]


@seeds
@shapes
def test_an_overloaded_loop_answers_quickly_takes_short_turns_and_recovers(random, steps):
    flood = poisson(random, 3 * capacity(steps), 15, steps)
    after = poisson(random, 0.3 * capacity(steps), 3, steps, start=17)
    loop = Loop().run(flood + after)

    assert goodput(flood, 0.75, 5, 15) > 0.8 * capacity(steps)
    assert loop.longest_turn() < 1
    assert min(each.seconds for each in refused(flood) if each.arrived < 5) < 0.5
    assert min(each.ended for each in refused(flood)) > 2
    assert not refused(after)


@seeds
@shapes
def test_a_loop_at_80_percent_refuses_nothing(random, steps):
    Loop().run(requests := poisson(random, 0.8 * capacity(steps), 20, steps))
    assert not refused(requests)


@pytest.mark.parametrize("wait", [0, 0.1, 6])
def test_a_burst_that_clears_in_time_is_not_refused_even_after_a_stall(wait):
    requests = [Request(1, (0.3,)), *(Request(1.1, (0, wait, 0.001)) for _ in range(800))]
    Loop().run(requests)
    assert not refused(requests)


@pytest.mark.parametrize("bystanders", [0, 3])
def test_slow_requests_that_came_during_a_long_stall_all_start(bystanders):
    requests = [Request(1, (1.4,)), *[Request(0.9, (0, 9, 0)) for _ in range(bystanders)]]
    requests += poisson(Random(1), 100, 6, (0, 3, 0), start=1)
    Loop().run(requests)
    assert not refused(requests)


def test_a_worker_that_was_stopped_for_a_minute_is_soon_itself_again():
    requests = [*poisson(Random(1), 100, 70, (0, 1, 0.001)), Request(3, (60,))]
    Loop().run(requests)
    assert max(each.arrived for each in refused(requests)) < 65


@seeds
def test_recurring_stalls_do_not_keep_up_the_shedding_that_an_overload_began(random):
    quick = (0, 0.1, 0.002)
    flood = poisson(random, 3 * capacity(quick), 4, quick)
    calm = poisson(random, 100, 12, quick, start=4)
    Loop().run([*flood, *calm, *(Request(4 + n * 0.8, (0.3,)) for n in range(15))])

    assert refused(flood)
    assert not [each for each in refused(calm) if each.arrived > 9]


@pytest.mark.parametrize("server", [lambda: Loop(inf), lambda: Pool(1, inf)])
def test_with_no_limit_nothing_is_refused_and_the_order_is_kept(server):
    server().run(requests := poisson(Random(1), 100, 5, (0.03,)))
    assert not refused(requests)
    assert sorted(requests, key=lambda each: each.ended) == requests


@seeds
@pools
def test_a_flooded_pool_stays_full_and_a_quick_route_gets_through(random, size, hold):
    flood = poisson(random, 3 * size / hold, 15, (hold,), "flood")
    quick = poisson(random, 5, 15, (0.001,), "quick")
    pool = Pool(size).run(flood + quick)

    assert goodput(flood, hold + 0.11, 5, 15) > 0.95 * size / hold
    assert (pool.most_held, pool.queue.held) == (size, 0)
    assert not refused(quick)


@seeds
@pools
def test_a_pool_at_80_percent_refuses_nothing(random, size, hold):
    Pool(size).run(requests := poisson(random, 0.8 * size / hold, 30, (hold,)))
    assert not refused(requests)


@pytest.mark.parametrize("hold", [5, 1000])
def test_a_route_that_turns_slow_leaves_a_place_for_the_others(hold):
    random = Random(1)
    well = poisson(random, 50, 3, (0.01,), "report")
    unwell = poisson(random, 50, 15, (hold,), "report", start=3)
    quick = poisson(random, 10, 18, (0.005,), "quick")
    Pool(7).run(well + unwell + quick)

    assert refused(unwell) and not refused(quick)


@pytest.mark.parametrize("others", [0, 1])
def test_as_many_slow_requests_as_there_are_places_all_run(others):
    slow = [Request(1, (5,), "slow") for _ in range(7)]
    Pool(7).run([*slow, *[Request(0, (0.01,), "quick")] * others])
    assert max(each.seconds for each in slow) == pytest.approx(5 + 2 * others)
    assert not refused(slow)


ACTIONS = st.one_of(
    st.tuples(st.sampled_from("abc"), st.booleans(), st.integers(1, 6)),
    st.integers(0, 50),
    st.floats(0, 3),
)


@given(st.integers(1, 5), st.lists(ACTIONS, max_size=60))
def test_no_order_of_events_overfills_a_line_loses_a_place_or_refuses_the_committed(size, actions):
    now, tickets = 0.0, []
    queue = PoolQueue(size, 2, lambda: now)
    for action in actions:
        if isinstance(action, tuple):
            tickets.append(Ticket(action[0], action[1], size=action[2]))
            queue.enter(tickets[-1])
        elif isinstance(action, float):
            now += action
            queue.settle()
        elif tickets:
            queue.leave(tickets.pop(action % len(tickets)))
        admitted = [ticket.size for ticket in tickets if ticket.is_admitted]
        assert queue.held == sum(admitted) and (queue.held <= size or len(admitted) == 1)
        assert queue.waiting() == sum(ticket.is_admitted is None for ticket in tickets)
        assert admitted or not queue.waiting()
        assert not any(ticket.is_committed and ticket.is_admitted is False for ticket in tickets)
