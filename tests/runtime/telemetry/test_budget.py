"""Which requests are measured, on a clock that the test turns."""

import random
import uuid
from collections import Counter

import pytest

from headroom_runtime.telemetry.costs import budget as limits

SECONDS = 300


def run(paths_of_a_tick, used=0.9, is_asked=False, given=1):
    """For each first part of a path: how many were measured, and how many they stood for."""
    budget, measured, estimated = limits.Budget(), Counter(), Counter()
    budget.random = random.Random(1).random
    for tick in range(SECONDS * 10):
        if tick % 5 == 0:
            budget.adjust(1, given, used, is_asked)
        budget.refill(0.1)
        for path in paths_of_a_tick(tick):
            if budget.random() < budget.gate and (weight := budget.weigh("GET", path.encode())):
                budget.steps -= 1
                measured[path.split("/")[1]] += 1
                estimated[path.split("/")[1]] += weight
    return measured, estimated


@pytest.mark.parametrize(
    "key", [int, lambda n: uuid.UUID(int=n**5), lambda n: f"{n:o}".translate("ghijklmn" * 8)]
)
def test_the_cost_is_flat_and_the_sums_are_right_whatever_the_urls(key):
    measured, estimated = run(lambda tick: (f"/books/{key(tick * 50 + n)}" for n in range(50)))

    assert measured["books"] * (limits.STEPS_TO_OPEN + 1) <= limits.ALWAYS * SECONDS * 1.05
    assert estimated["books"] == pytest.approx(500 * SECONDS, rel=0.1)


def test_a_rare_route_is_not_lost_among_common_ones():
    def paths(tick):
        rare = [f"/{name}/{tick}" for name in ("export", "import", "print")[: 3 * (tick % 20 == 0)]]
        return [f"/books/{tick}{n}" for n in range(20)] + rare

    measured, _ = run(paths)

    assert min(measured[name] for name in ("export", "import", "print")) > SECONDS / 2 * 0.9


def test_it_measures_again_soon_after_a_request_of_very_many_steps():
    budget = limits.Budget()
    budget.adjust(1, 1, 0.9, is_asked=False)
    budget.steps -= 100_000
    budget.refill(5)

    assert budget.weigh("GET", b"/") == 1


def test_only_an_idle_worker_that_is_asked_measures_everything():
    def share(**state):
        return run(lambda _: ["/"] * 10, **state)[0][""] / (100 * SECONDS)

    assert share(used=0.1, is_asked=True) > 0.99
    assert share(used=0.1) < 0.15 < share(used=0.9, is_asked=True) < 0.35


def test_a_worker_that_is_starved_of_cpu_measures_as_if_it_had_half():
    def measured(given):
        return run(lambda _: ["/"] * 10, is_asked=True, given=given)[0][""]

    assert measured(1) > measured(0.75) > measured(0.5) == measured(0.05)
