"""What grows for as long as the load goes on, and what only seems to."""

from random import Random

import pytest

from headroom.analysis.diagnosis.profile import Profile, ProfileLine
from headroom.analysis.diagnosis.rules import growth
from headroom.analysis.fleet.replica import bytes_in

SECONDS, MIB = 20, 2**20


def profile(size_at):
    """Three workers, each with a pile and a memory of that size."""
    made, status = Profile(), ProfileLine(workers=3, memory_limit=1024 * MIB)
    for line in range(2 * SECONDS):
        for worker in range(3):
            size = round(size_at(line / 2))
            piles = [("queue", "shop.jobs", size)]
            usage = ProfileLine(worker, 0.5, memory=(50 + size) * MIB, piles=piles)
            made.add("one", usage, status, line / 2)
    return made


@pytest.mark.parametrize(
    ("size_at", "grows"),
    [
        (lambda t: 5 * t, True),
        (lambda t: 100 + 8 * t + 9 * (t % 3), True),
        (lambda t: min(20 * t, 100), False),
        (lambda t: 100 * (t > 11), False),
        (lambda t: 200 - 5 * t, False),
    ],
    ids=["steady", "uneven", "levels-off", "one-jump", "drains"],
)
def test_only_steady_growth_counts(size_at, grows):
    seen = profile(size_at)

    assert [check.code for check in growth.checks(seen, SECONDS)] == ["backlog"] * grows
    assert bool(growth.memory(seen, SECONDS, 100)) == grows


def test_long_tasks_whose_number_only_wanders_are_hardly_ever_a_backlog():
    alarms = 0
    for seed in range(200):
        chance = Random(seed)
        starts = [chance.uniform(-10, SECONDS) for _ in range(900)]
        sizes = {
            line / 2: sum(line / 2 - 10 < at <= line / 2 for at in starts) for line in range(40)
        }

        alarms += bool(growth.backlog(profile(lambda t, sizes=sizes: sizes[t] / 3), SECONDS))

    assert alarms <= 2


def test_the_warning_gives_the_time_to_the_limit():
    found = growth.memory(profile(lambda t: t), SECONDS, 100)
    message = growth.memory_warning(found, "the pod's limit").message

    assert (found.each_second, found.each_request) == pytest.approx((3 * MIB, 0.03 * MIB), rel=0.05)
    assert message.endswith("it would reach the pod's limit of 1 GiB in 4 minutes")


@pytest.mark.parametrize(
    ("text", "size"), [("512Mi", 512 * MIB), ("1.5G", 1.5e9), ("1000", 1000), ("", None)]
)
def test_a_pods_limit_is_read_as_kubernetes_writes_it(text, size):
    assert bytes_in(text) == size
