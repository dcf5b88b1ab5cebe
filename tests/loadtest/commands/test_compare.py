"""What counts as a regression, on turns that are made up here, and the command on stub servers."""

import random

import pytest

from headroom.analysis.comparison import judge
from headroom.result import Latency, Route

NAME = "GET /orders"


def turns(seed, count=20, cpu=2.0, queries=2, blocked=0.0, wait=0.0, failures=0):
    """The machine's speed drifts by half, alike for both sides, and each turn has its own noise."""
    drift, noise = random.Random(seed), random.Random(f"{seed} {cpu} {queries} {count}")
    made = []
    for _ in range(count):
        used = cpu * drift.uniform(1, 1.5) * noise.lognormvariate(0, 0.06)
        route = Route(name=NAME, requests=50, failures=failures, latency_ms=None)
        route.latency_ms = Latency(*[used + blocked + wait] * 5)
        route.cpu_ms, route.queries, route.server_ms = used, queries, {"blocked": blocked}
        made.append({NAME: route})
    return made


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"queries": 21, "cpu": 9}, "21 queries a request, was 2"),
        ({"queries": 3}, "3 queries a request, was 2"),
        ({"blocked": 3}, "blocks the event loop for 3 ms a request, was 0 ms"),
        ({"cpu": 2.5}, "of CPU a request, was"),
        ({"wait": 20}, "a median latency of"),
        ({"failures": 5}, "10% of the requests fail, was 0%"),
    ],
)
def test_a_regression_is_named_once_by_what_explains_it(change, said):
    for seed in range(20):
        (check,) = judge(turns(seed), turns(seed, **change), 0.001).checks

        assert check.message.startswith(f"{NAME}: ") and said in check.message


@pytest.mark.parametrize("change", [{"cpu": 2.001}, {"cpu": 1}, {"queries": 1}, {"wait": 1}])
def test_noise_and_gains_are_no_regression(change):
    found = [judge(turns(seed), turns(seed, **change), 0.001) for seed in range(100)]

    assert not any(each.checks or each.warnings for each in found)
    assert sum(each.is_settled for each in found) > 80


def test_a_change_near_the_line_asks_for_more_turns():
    found = [judge(turns(seed), turns(seed, cpu=2.26), 0.001) for seed in range(100)]

    assert sum(each.is_settled for each in found) < 30


@pytest.mark.parametrize(
    ("base", "why"),
    [(turns(1, failures=50), "is new"), (turns(1, 2), "too few successes")],
)
def test_a_new_or_rare_route_is_not_judged_and_holds_nothing_up(base, why):
    found = judge(base, turns(1, cpu=9), 0.001)

    assert (found.checks, found.is_settled) == ([], True)
    assert why in found.warnings[0].message


def test_two_servers_that_are_not_ours_are_compared_by_their_replies(headroom, server):
    file = headroom.locustfile("""
        class Visitor(FastHttpUser):
            @task
            def home(self):
                self.client.get(f"/?delay={0.3 * self.host.endswith('new')}", name="/")
    """)
    flags = "--rate=10", "--duration=1s", "--warmup=0", "--json=result.json", "-f", file
    run = headroom("compare", f"{server.url}/base", f"{server.url}/new", *flags)

    assert (run.status, run.reasons) == (1, ["regression"])
    assert "FAIL  GET /: a median latency of 3" in run.out
    assert run.result["changes"][0]["figures"]["cpu_ms"] == [None, None]
