"""`compare`, on simulated turns. NOISE=0.3 tries another machine's."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from random import Random

import pytest

from headroom.analysis.comparison.judge import Turn, judge
from headroom.result import Latency, Route
from headroom.wire.histogram import Histogram, bucket

NAME, RUNS, PLANNED, MOST = "GET /orders", 200, 20, 60
# The standard deviation of a route's CPU between turns. Two shared cores gave 5% to 13%.
NOISE = float(os.environ.get("NOISE", 0.12))


@dataclass(frozen=True)
class Code:
    cpu: float = 2.0
    queries: int = 2
    query: float = 2.0
    blocked: float = 0.0
    wait: float = 0.0
    slow_share: float = 0.0
    size: int = 400
    leak: int = 0
    memory: int = 200 * 2**20
    failures: int = 0
    requests: int = 25


def turn(code, number, speed, chance, noise):
    """Each turn has its own noise, and one in thirty meets a pause of the machine."""
    cpu, query = (ms * speed * chance.lognormvariate(0, noise) for ms in (code.cpu, code.query))
    pause, latencies = chance.uniform(30, 300) * (chance.random() < 1 / 30), Histogram()
    for _ in range(code.requests - code.failures):
        ms = (cpu + query) * chance.uniform(0.8, 1.5) + code.blocked + code.wait
        ms += 1000 * (chance.random() < code.slow_share) + pause * (chance.random() < pause / 1000)
        latencies.add(bucket(ms))
    route = Route(name=NAME, requests=code.requests, failures=code.failures, latency_ms=None)
    if latencies.total:
        route.latency_ms, route.reply_bytes = Latency(*[latencies.percentile(50)] * 5), code.size
    route.cpu_ms, route.queries = cpu, code.queries
    route.server_ms = {"blocked": code.blocked, "query": query}
    memory = code.memory + code.leak * code.requests * number + chance.uniform(0, 2**20)
    return Turn({NAME: route}, {NAME: latencies}, memory)


def compared(seed, new, base=Code(), noise=NOISE):
    """The machine's speed also drifts by half, alike for both sides."""
    chance, sides = Random(seed), ([], [])
    for number in range(MOST):
        speed = chance.uniform(1, 1.5)
        for side, code in zip(sides, (base, new), strict=True):
            side.append(turn(code, number, speed, chance, noise))
        if number + 1 >= PLANNED and (found := judge(*sides, 0.001)).is_settled:
            break
    return found


def verdict(found):
    return min((check.verdict for check in found.checks), default="pass")  # "fail" sorts first


@cache
def verdicts(new, noise=NOISE, runs=RUNS):
    counts = Counter(verdict(compared(seed, new, noise=noise)) for seed in range(runs))
    print(new, dict(counts))
    return counts


REGRESSIONS = {
    "CPU": (Code(cpu=2.5), "of CPU a request, was"),
    "a query more": (Code(queries=3), "3 queries a request, was 2"),
    "a query for each row": (Code(queries=21, cpu=9), "21 queries a request, was 2"),
    "a slower query": (Code(query=2.9), "in queries a request, was"),
    "blocking": (Code(blocked=3), "blocks the event loop for 3 ms a request, was 0 ms"),
    "a wait": (Code(wait=20), "a median latency of"),
    "a tail": (Code(slow_share=0.3), "a p95 of 1,0"),
    "a thin tail": (Code(slow_share=0.03), "a p99 of 1,0"),
    "a larger reply": (Code(size=24_000), "a reply of 23.4 KiB, was 400 B"),
    "a leak": (Code(leak=30_000), "more memory after each request"),
    "more memory": (Code(memory=300 * 2**20), "MiB of memory, was 20"),
    "failures": (Code(failures=5), "20% of the requests fail, was 0%"),
}


@pytest.mark.parametrize(("new", "said"), REGRESSIONS.values(), ids=REGRESSIONS)
def test_a_regression_is_caught_nine_times_in_ten_and_never_passes(new, said):
    assert verdicts(new)["fail"] >= 0.9 * RUNS and not verdicts(new)["pass"]
    (check,) = (check for check in compared(0, new).checks if check.verdict == "fail")
    assert said in check.message


@pytest.mark.parametrize("new", [Code(), Code(cpu=1, queries=1, size=40), Code(wait=1)])
def test_unchanged_code_and_gains_pass(new):
    assert verdicts(new)["fail"] <= RUNS / 20 and verdicts(new)["pass"] >= 0.9 * RUNS


def test_on_a_very_noisy_machine_it_says_that_it_cannot_decide():
    counts = verdicts(Code(cpu=2.5), noise=0.3, runs=40)

    assert counts["inconclusive"] > 0 and counts["pass"] <= 1
    said = (c.message for seed in range(9) for c in compared(seed, Code(), noise=0.4).checks)
    assert any(f"too noisy to judge the CPU of {NAME}" in message for message in said)


def test_a_new_route_is_not_judged_and_holds_nothing_up():
    found = compared(1, Code(cpu=9), base=Code(failures=25))

    assert (found.checks, found.is_settled) == ([], True)
    assert "is new" in found.warnings[0].message


def test_a_route_that_is_too_rare_is_named():
    chance = Random(1)
    sides = [[turn(Code(), n, 1, chance, NOISE) for n in range(20)] for _ in range(2)]
    for side in sides:
        side[3].routes["GET /rare"] = side[3].routes[NAME]
        side[5] = replace(side[5], memory=None)  # a worker's line came late
    (check,) = judge(*sides, 0.001, tried=["GET /rarer"]).checks

    assert (check.code, check.verdict) == ("too_rare", "inconclusive")
    assert check.message.startswith("GET /rare, GET /rarer had too few") and check.remedy
