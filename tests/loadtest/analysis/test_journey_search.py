"""The search, on simulated journeys whose last step has a known capacity."""

import os
from random import Random

import pytest

from headroom import cli
from tests.loadtest.analysis.journeys import LAST_STEP, Journeys
from tests.loadtest.analysis.simulation import Queue, find

SEEDS = range(int(os.environ.get("SEEDS", 3)))


def reading(_):
    return [("GET /", 15), ("GET /cart", 15), (LAST_STEP, 0)]


def thinking(chance):
    return [*((f"GET /{n}", chance.uniform(1, 8)) for n in range(4)), (LAST_STEP, 0)]


def hurrying(_):
    return [*(("GET /page", 0) for _ in range(9)), (LAST_STEP, 0)]


def browsing(chance):
    return [*(("GET /page", 2) for _ in range(chance.randint(0, 6))), (LAST_STEP, 5)]


def glancing(_):
    return [("GET /", 0)]


# The tasks, and how many requests there are for each last step.
LOCUSTFILES = {
    "fixed sleeps": ([reading], 3),
    "random sleeps": ([thinking], 5),
    "no sleeps": ([hurrying], 10),
    "random lengths": ([browsing], 4),
    "among quick tasks": ([reading, *[glancing] * 4], 7),
    "two lengths": ([reading, browsing], 3.5),
}


@pytest.mark.parametrize("kind", LOCUSTFILES)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_answer_is_never_above_the_truth(kind, seed):
    tasks, requests = LOCUSTFILES[kind]
    last_steps = Random(f"{kind}/{seed}").uniform(20, 60)
    result, _ = find(None, load=Journeys(Queue(last_steps), tasks, seed), **cli._STEP)

    print(result.verdict, result.capacity / (last_steps * requests), result.reasons)
    # Random arrivals queue well before a server is full, so the limit on latency comes first.
    assert 0.6 * last_steps * requests <= result.capacity <= last_steps * requests
    last = next(route for route in result.routes if route.name == LAST_STEP)
    assert last.requests == pytest.approx(result.requests / requests, rel=0.2)
