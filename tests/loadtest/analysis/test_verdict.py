"""Who gets the blame, and when there is no telling."""

import pytest

from headroom.analysis import baseline, verdict
from headroom.result import Generator, Latency, Limits, Result, Route, Second


def flat(ms):
    return Latency(ms, ms, ms, ms, ms)


def result(ms=10, best=None, stalled=0.0, **fields):
    usual = {
        "command": "check",
        "url": "http://service",
        "started_at": "",
        "duration_s": 10,
        "limits": Limits(p99_ms=250, max_errors=0.01),
        "offered_rate": 100,
        "achieved_rate": 100,
        "requests": 1000,
        "failures": 0,
        "latency_ms": ms and flat(ms),
        "best_case_ms": ms and flat(best or ms),
        "generator": Generator(stalled_share=stalled),
    }
    return Result(**usual | fields)


def seconds(*medians):
    return [Second(second, 100, 0, ms, ms) for second, ms in enumerate(medians)]


LOOSE = Limits(p99_ms=9000)
ITEMS = [Route(name="GET /items", requests=10, failures=1, latency_ms=flat(50))]


def failing(failures, **limits):
    """A rare route with limits of its own. Its failures are within the overall limit."""
    route = Route(name="GET /pay", requests=30, failures=failures, latency_ms=None)
    route.latency_ms = flat(5) if failures < 30 else None
    return result(routes=[route], limits=Limits(routes={"/pay": Limits(p95_ms=50, **limits)}))


@pytest.mark.parametrize(
    ("run", "expected", "reasons"),
    [
        (result(250, failures=10), "pass", []),
        (result(251), "fail", ["p99"]),
        (result(failures=11), "fail", ["errors"]),
        (result(60, limits=Limits(p50_ms=50, p95_ms=55)), "fail", ["p50", "p95"]),
        # The generator's delay matters only if it could change the answer.
        (result(90, best=10, stalled=0.9), "pass", []),
        (result(300, best=200), "inconclusive", ["generator", "p99"]),
        (result(400, best=300, stalled=0.9), "fail", ["p99"]),
        (result(failures=500, generator_failures=499), "inconclusive", ["generator", "errors"]),
        (result(failures=990, generator_failures=985), "fail", ["errors"]),
        # Load that left late is less load. Stalls while waiting for a slow server are not.
        (result(generator=Generator(late_requests=501)), "inconclusive", ["generator"]),
        (result(3000, best=2500, limits=LOOSE, stalled=0.2), "pass", []),
        (
            result(None, failures=1000, generator_failures=1000, limits=LOOSE),
            "fail",
            ["no_success"],
        ),
        (result(None, requests=0), "inconclusive", ["no_requests"]),
        # A limit on a route's latency is not met by requests that fail.
        (failing(30), "fail", ["errors"]),
        (failing(29), "fail", ["errors"]),
        (failing(1), "pass", []),
        (failing(10, max_errors=0.5), "pass", []),
        # A queue that keeps growing fails even inside the limits; a spike or a step does not.
        (result(limits=LOOSE, timeline=seconds(100, 200, 300)), "fail", ["falling_behind"]),
        (result(limits=LOOSE, timeline=seconds(10, 900, 10)), "pass", []),
        (result(limits=LOOSE, timeline=seconds(10, 10, 900)), "pass", []),
        (
            result(routes=ITEMS, limits=Limits(routes={"/items": Limits(p50_ms=40)})),
            "fail",
            ["p50"],
        ),
        (
            result(routes=ITEMS, limits=Limits(routes={"GET /items": Limits(max_errors=0)})),
            "fail",
            ["errors"],
        ),
        (
            result(routes=ITEMS, limits=Limits(routes={"/itms": Limits(p50_ms=99)})),
            "inconclusive",
            ["route_missing"],
        ),
    ],
)
def test_the_verdict_and_its_reasons(run, expected, reasons):
    verdict.conclude(run, verdict.judge(run))

    assert (run.verdict, [reason.code for reason in run.reasons]) == (expected, reasons)


@pytest.mark.parametrize(("requests", "warnings"), [(1000, 0), (999, 1), (199, 2), (19, 3)])
def test_each_percentile_needs_ten_samples_beyond_it(requests, warnings):
    run = result(requests=requests, limits=Limits(1, 1, 1))

    assert len(list(verdict.few_samples(run))) == warnings


def found(capacity, limited_by="server"):
    return result(command="find", capacity=capacity, limited_by=limited_by)


@pytest.mark.parametrize(
    ("new", "old", "expected"),
    [
        (result(109), result(100), "pass"),
        (result(111), result(100), "fail"),
        (result(111, best=105), result(100), "inconclusive"),
        (result(4), result(1), "pass"),
        (found(901), found(1000), "pass"),
        (found(899), found(1000), "fail"),
        (found(899, "generator"), found(1000), "inconclusive"),
        (result(command="peak", achieved_rate=89), result(command="peak"), "fail"),
        (result(1, data={"books": 0}), result(100, data={"books": 100_000}), "inconclusive"),
        (result(200, data={"books": 100_000}), result(100, data={"books": 0}), "inconclusive"),
        (result(200, data={"books": 110_000}), result(100, data={"books": 100_000}), "fail"),
        (result(200, data={"books": 90, "new": 10**6}), result(100, data={"books": 9}), "fail"),
        (result(200, data={"books": 100_000}), result(100), "fail"),
    ],
)
def test_a_baseline_allows_the_tolerance(new, old, expected):
    assert {check.verdict for check in baseline.compare(new, old, 0.1)} == {expected}
