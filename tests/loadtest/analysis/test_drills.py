"""The curve, and who gets the blame in a drill."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.analysis import drills
from headroom.analysis.capacity import search
from headroom.analysis.fleet import curve
from headroom.result import Curve, Error, Latency, Limits, Phase, Point, Step
from headroom.wire.histogram import bucket
from headroom.wire.tally import Ledger, Tally

LIMITS = Limits(p99_ms=250, max_errors=0.01)
SHED = Error("GET /", "HTTP 503", 1, kind="status", status=503)
BROKEN = Error("GET /", "ConnectionResetError", 1, kind="other")


def step(rate, verdict="pass"):
    figures = {"requests": 100, "failures": 0, "latency_ms": Latency(10, 10, 10, 10, 10)}
    return Step(offered_rate=rate, achieved_rate=rate, verdict=verdict, reasons=[], **figures)


def points(capacities, limits=None):
    found = [
        Point(count, capacity, (limits or {}).get(count, "server"), steps=[step(capacity)])
        for count, capacity in capacities.items()
    ]
    for point in found:
        point.efficiency = drills.efficiency(point, found[0])
    return found


@given(
    st.floats(1, 1e5),
    st.floats(0, 1),
    st.floats(0, 0.1),
    st.sets(st.integers(1, 16), min_size=3, max_size=5).map(sorted),
)
def test_the_fit_recovers_the_curve_that_made_the_points(single, contention, coherence, counts):
    true = Curve(single, contention, coherence)
    fitted = curve.fit(points({count: true.at(count) for count in counts}))

    assert fitted.at(2 * counts[-1]) == pytest.approx(true.at(2 * counts[-1]), rel=1e-3)


@given(st.lists(st.floats(1, 1e4), min_size=2, max_size=4))
def test_no_fit_promises_more_than_linear(capacities):
    fitted = curve.fit(points(dict(zip((1, 2, 4, 8), capacities, strict=False))))

    assert 0 < fitted.at(50) <= 50 * capacities[0] * 1.000001


def test_the_count_for_a_target_follows_the_curve_and_says_when_it_extrapolates():
    measured = points({1: 100, 2: 180, 4: 300})
    fitted = curve.fit(measured)
    near, far = (curve.size(fitted, measured, target, 0.7) for target in (120, 350))

    assert (near.replicas, near.extrapolated) == (3, False)
    assert (far.replicas, far.extrapolated) == (11, True)  # linear would say 6
    assert curve.size(fitted, measured, 700, 0.7) is None
    assert curve.ceiling(fitted) == pytest.approx(900, rel=0.01)


@pytest.mark.parametrize(
    ("capacities", "limits", "expected"),
    [
        ({1: 100, 2: 140}, {}, [("efficiency", "pass")]),
        ({2: 100, 4: 139, 8: 400}, {}, [("efficiency", "fail"), ("efficiency", "pass")]),
        ({1: 100, 2: 110}, {2: "node"}, [("node_cpu", "inconclusive")]),
        ({1: 100, 2: 110}, {2: "generator"}, [("generator", "inconclusive")]),
        ({1: 100, 2: 110}, {2: "max_rate"}, [("max_rate", "inconclusive")]),
        # A lower bound that is high enough settles it; one for the first count flatters the rest.
        ({1: 100, 2: 190}, {2: "node"}, [("efficiency", "pass")]),
        ({1: 100, 2: 200}, {1: "node"}, [("node_cpu", "inconclusive")]),
        ({1: 0}, {}, [("no_capacity", "fail")]),
    ],
)
def test_only_the_servers_own_limit_fails_scaling(capacities, limits, expected):
    checks = drills.scaling(points(capacities, limits), 0.7)

    assert [(check.code, check.verdict) for check in checks] == expected


@pytest.mark.parametrize(("first", "warnings"), [(0.64, []), (0.66, ["uneven"])])
def test_a_share_over_thirty_per_cent_off_even_earns_a_warning(first, warnings):
    point = Point(2, 100, "server", shares={"a": first, "b": 1 - first})

    assert [note.code for note in drills.cautions([point])] == warnings


@pytest.mark.parametrize(
    ("ms", "error", "node_cpu", "expected"),
    [
        (10, None, 1.0, ["pass", "pass"]),
        (300, None, 0.89, ["pass", "fail"]),
        (300, None, 0.9, ["pass", "inconclusive"]),
        (10, SHED, None, ["fail", "pass"]),
        (10, SHED, 1.0, ["inconclusive", "pass"]),
        (10, BROKEN, 1.0, ["fail", "pass"]),
    ],
)
def test_a_full_node_excuses_slowness_but_no_broken_connection(ms, error, node_cpu, expected):
    figures = {"requests": 1000, "failures": int(bool(error)), "latency_ms": Latency(*[ms] * 5)}
    checks = drills.phase(Phase(name="during", start=0, end=9, **figures), LIMITS, max_lost=0)
    errors = [error] if error else []

    assert [check.verdict for check in drills.excuse(checks, node_cpu, errors)] == expected


@pytest.mark.parametrize(("slow", "since"), [([], 10), ([10, 11, 40], 41), ([99], None)])
def test_the_limits_hold_again_only_after_the_last_relapse(slow, since):
    ledger, tally = Ledger(timeout=1, keep_seconds=True), Tally()
    for second in range(100):
        ms = 900 if second in slow else 5
        tally.add_successes("GET /", second, bucket(ms), bucket(ms), 1)
    ledger.add("worker", tally)

    assert drills.holding_since(ledger, LIMITS, 10, 100, window=5) == since


@given(st.floats(0.1, 1.5), st.floats(10, 1e4))
def test_a_search_from_a_guess_ends_as_precisely_and_sooner_if_it_was_good(error, capacity):
    steps = []
    while rate := search.next_rate(steps, capacity / error, 1, 1e6, good_guess=True):
        steps.append(step(rate, "pass" if rate <= capacity else "fail"))

    assert capacity / 1.1 <= search.bracket(steps).low <= capacity
    assert len(steps) <= (8 if 1 <= error <= 1.09 else 16)
