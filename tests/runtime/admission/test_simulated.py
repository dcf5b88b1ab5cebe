"""The policy on a made-up loop and pool, with seeded arrivals."""

from functools import partial
from math import inf
from random import Random
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom_runtime.admission.loop_queue import LoopQueue
from headroom_runtime.admission.pool_queue import PoolQueue, Ticket
from tests.support.simulated import (
    START_COST,
    Loop,
    Pool,
    Request,
    Threads,
    closed_loop,
    goodput,
    poisson,
    retrying,
)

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
def test_a_long_turn_in_an_overload_is_not_taken_for_calm(random):
    flood = poisson(random, 100, 20, (0, 0.5, 0.03))
    Loop().run([*flood, Request(7, (1.2,)), Request(12.3, (1.2,))])
    assert max(each.seconds for each in flood if each.arrived > 6 and not each.is_refused) < 2.5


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

    assert goodput(flood, hold + 0.2, 5, 15) > 0.95 * size / hold
    assert (pool.most_held, *(queue.held for queue in pool.queues)) == (size, 0)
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


@seeds
@pytest.mark.parametrize(("size", "workers"), [(7, 3), (4, 5)])
def test_a_route_that_needs_the_spare_place_gets_it(random, size, workers):
    slow, quick = poisson(random, 28, 30, (0.6,), "slow"), poisson(random, 5, 30, (0.005,), "quick")
    Pool(size, workers=workers).run(slow + quick)
    assert not refused(slow + quick)


# How to make each, its requests' steps, and how many of those it serves in a second.
SERVERS = {
    "loop": (Loop, (0.02,), 49),
    "loop, with waits": (Loop, (0, 0.05, 0.02), 49),
    "threads": (lambda: Threads(8), (0, 0.2, 0), 40),
    "thread pools": (lambda: Pool(8, workers=3), (0.8,), 30),
    "database pools": (lambda: Pool(2, workers=3), (0.1,), 60),
}
servers = pytest.mark.parametrize(("make", "steps", "rate"), SERVERS.values(), ids=SERVERS)
BACK_OFFS = {
    "retrying at once": None,
    "obeying Retry-After": lambda _refusals: 1,
    "backing off": lambda refusals: min(0.1 * 2**refusals, 8),
}


def assert_recovers(server, make_requests, at, stall):
    server.stall(at, stall)
    server.run(make_requests(at + stall + 12))
    assert all(at < each.ended < at + stall + 5 for each in refused(server.requests))
    return len(refused(server.requests))


@servers
@pytest.mark.parametrize("back_off", BACK_OFFS.values(), ids=BACK_OFFS)
def test_a_closed_loop_is_fully_served_5_s_after_a_stall(make, steps, rate, back_off):
    random, refusals = Random(1), 0
    for wait, think, stall in [(0.3, 0, 25), (1.5, 0, 2.5), (1, 0, 6), (1, 1, 2.5), (0.6, 3, 25)]:
        clients = int(rate * (wait + think + sum(steps)))
        load = partial(closed_loop, random, clients, steps=steps, think=think, back_off=back_off)
        refusals += assert_recovers(make(), load, random.uniform(8, 11), stall)
    assert refusals


@servers
@pytest.mark.parametrize(("retries", "pause"), [(0, 0), (3, 0), (3, 0.3)])
def test_an_open_loop_is_fully_served_5_s_after_a_stall(make, steps, rate, retries, pause):
    def load(seconds):
        return retrying(poisson(random, 0.7 * rate, seconds, steps), retries, pause)

    random = Random(1)
    assert sum(assert_recovers(make(), load, random.uniform(3, 6), stall) for stall in (2.5, 25))


@seeds
@pytest.mark.parametrize("steps", [(0, 0.3, 0.03), (0, 0.5, 0.01)])
def test_handlers_that_wait_long_and_then_work_are_fully_served_5_s_after_a_stall(random, steps):
    open_loop = partial(poisson, random, 0.8 * capacity(steps), steps=steps)
    batch = partial(closed_loop, random, int(1.5 * capacity(steps)), steps=steps)
    assert sum(assert_recovers(Loop(), load, 10, 25) for load in (open_loop, batch))
    assert_recovers(Loop(), open_loop, 5, 2.5)


def test_an_overload_does_not_pass_a_trial_because_its_arrivals_came_during_a_long_turn():
    steps = (0, 0.5, 0.03)
    for seed in range(10):
        Loop().run(flood := poisson(Random(seed), 3 * capacity(steps), 30, steps))
        assert goodput(flood, 1.5, 8, 28) > 0.75 * capacity(steps)


def test_a_worker_that_was_spared_for_a_while_does_not_take_the_same_overload_for_a_stall():
    """It passes a trial, and nginx then keeps its queue level, as the others refuse the excess."""
    flood = [Request(at / 150, (0.02,)) for at in range(1000)]
    level = [Request(at / 50, (0.02,)) for at in range(333, 500)]
    again = [Request(at / 120, (0.02,)) for at in range(1200, 3600)]
    loop = Loop()

    def reach_the_limit():
        oldest = loop.queue.shedder.next_up()
        loop.queue.shedder.refuse(oldest, loop.now)
        loop.refuse(oldest)

    loop.later(10, reach_the_limit)
    loop.run(flood + level + again)
    assert goodput(again, 0.5, 12, 29) > 45


@servers
@pytest.mark.parametrize("back_off", BACK_OFFS.values(), ids=BACK_OFFS)
def test_a_closed_loop_is_fully_served_5_s_after_a_flood(make, steps, rate, back_off):
    random, server = Random(1), make()
    batch = closed_loop(random, int(rate * (0.8 + sum(steps))), 30, steps, back_off=back_off)
    server.run([*batch, *poisson(random, 3 * rate, 10, steps, start=5)])
    assert 5 < max(each.ended for each in refused(server.requests)) < 20


@servers
@pytest.mark.parametrize(("times", "retries"), [(2, 0), (3, 0), (2, 3)])
def test_trials_do_not_slow_the_replies_of_a_real_overload(make, steps, rate, times, retries):
    # Of several runs, as one at a low rate can pass a trial by chance.
    loads = [poisson(Random(seed), times * rate, 30, steps) for seed in (1, 2, 3)]
    requests = [each for load in loads for each in make().run(retrying(load, retries)).requests]
    assert goodput(requests, sum(steps) + 0.5, 6, 30) > 0.8 * rate * len(loads)
    assert median(each.seconds for each in refused(requests) if each.arrived > 6) < 1


@seeds
def test_a_worker_that_reaches_the_limit_first_does_not_leave_the_others_slow(random):
    pool = Pool(2, workers=3)
    for slot in range(2):  # one is held up for a moment
        first = next(iter(pool.queues))
        first.seize(ticket := Ticket(str(slot)))
        pool.later(2.2, partial(first.leave, ticket))
    pool.run(flood := poisson(random, 2 * 60, 30, (0.1,)))
    assert goodput(flood, 0.3, 12, 30) > 0.85 * 60


def test_a_slow_moment_at_the_start_of_an_overload_does_not_pass_it_off_as_a_stall():
    pool = Pool(7)
    pool.stall(2.5, 0.7)
    pool.run(flood := poisson(Random(1), 2.2 * 70, 30, (0.1,)))
    assert goodput(flood, 0.3, 5, 30) > 0.97 * 70


def test_refusals_stay_quick_while_a_dependency_is_down():
    pool = Pool(7)
    pool.stall(1, 30)
    pool.run(requests := poisson(Random(1), 30, 30, (0.1,)))
    assert max(each.seconds for each in requests if 5 < each.arrived < 30) < 0.11


@seeds
@pytest.mark.parametrize("seconds", [3, 15])
def test_those_whom_one_long_computation_held_up_are_all_served(random, seconds):
    Loop().run(requests := [Request(1, (seconds,)), *poisson(random, 100, 20, (0.001, 0.02, 0))])
    assert not refused(requests)


def test_a_stall_in_the_middle_of_a_turn_is_allowed_for_too():
    now = 0.0
    queue = LoopQueue(2, lambda: now, lambda: (0, 0))
    queue.join("held up", 0.3)
    queue.turn()
    now += 2.5  # gevent runs handlers between two calls of `next`
    assert queue.next() == ("held up", True)


def test_a_long_wait_for_the_gil_is_no_stall_if_other_threads_end_their_requests():
    now = 0.0
    queue = LoopQueue(2, lambda: now, lambda: (0, 0))
    queue.join("held up", 0.3)
    queue.turn()
    for _ in range(25):
        now += 0.1
        queue.look()
    assert queue.next() == ("held up", False)


@pytest.mark.parametrize("seconds", [0.7, 1.5, 2.2, 3, 5])
def test_a_flood_of_long_computations_is_refused(seconds):
    Loop().run(requests := poisson(Random(1), 3 / seconds, 90, (seconds,)))
    assert max(each.seconds for each in requests) < 4 + 2 * seconds


@servers
def test_a_burst_that_is_clearing_is_served_past_the_limit(make, steps, rate):
    burst = [Request(1 + number / 5000, steps) for number in range(6 * rate)]
    make().run(requests := burst + poisson(Random(1), rate / 10, 10, steps))
    assert not refused(requests)


@servers
def test_a_burst_that_would_take_a_minute_is_not(make, steps, rate):
    make().run(requests := [Request(1, steps) for _ in range(60 * rate)])
    assert max(each.seconds for each in requests) < 6


@pytest.mark.parametrize("server", [lambda: Loop(1), lambda: Pool(1, 1)])
def test_a_lowered_limit_is_a_deadline(server):
    after_a_stall = [Request(1, (3,)), Request(1.5, (0,))]
    burst = [Request(9, (0.1,)) for _ in range(30)]
    server().run(after_a_stall + burst)
    assert refused(after_a_stall) and max(each.seconds for each in burst) < 1.3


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
