"""A sizing names the replica that was measured, and what a fleet of them needs."""

import pytest
import yaml
from msgspec import structs

from headroom import result
from headroom.analysis.fleet import curve, replica, sizing
from headroom.analysis.fleet.replica import Chart, Pod
from headroom.report import helm
from headroom.report.content import advice, summary
from headroom.result import Error, Latency, Note, Point, Step

SIZE = {"cpu": "1", "memory": "320Mi"}
DOWNSTREAM = result.Diagnosis("downstream", None, None, "", "")


def steps_of(ms):
    figures = {"requests": 1, "failures": 0, "latency_ms": Latency(*[ms] * 5)}
    return [Step(offered_rate=9, achieved_rate=9, verdict="pass", reasons=[], **figures)]


@pytest.fixture
def sized(fixtures):
    def sized(target, chart, why=DOWNSTREAM):
        found = result.read(fixtures / "find.json")
        found.sizing = sizing.size(500, target, 0.7)
        sizing.add_limits(found.sizing, 500, steps_of(4), structs.replace(found, diagnosis=why))
        resources = {"requests": SIZE, "limits": {**SIZE}}
        replica.complete(found.sizing, Pod(resources, {"DB_MAX_CONNECTIONS": "20"}, chart))
        return found

    return sized


def test_sizing_shows_its_arithmetic(fixtures):
    run = result.read(fixtures / "find.json")
    run.diagnosis = DOWNSTREAM
    sized = sizing.size(capacity=400, target=3000, utilisation=0.75)
    sizing.add_limits(sized, 400, steps_of(10), run)

    assert (sized.replicas, sized.max_in_flight) == (11, 64)
    assert sized.arithmetic == [
        "400/s x 75% utilisation = 300/s for each replica",
        "3,000/s / 300/s = 10.00, rounded up to 10",
        "10 + 1 that may be lost = 11 replicas",
        "400/s x (10 ms of work + 150 ms of queue) = 64 in flight",
    ]


def test_the_fleet_has_room_for_the_streams_that_the_target_keeps_open(fixtures):
    run = result.read(fixtures / "find.json")
    run.offered_rate, run.routes[0].stream = 100, result.Stream(5, 50, open=600)
    run.server = result.Server(1, [], [], [], max_streams=500)
    sized = sizing.size(capacity=400, target=1000, utilisation=0.75)
    sizing.add_limits(sized, 400, steps_of(10), run)

    assert (sized.replicas, sized.values) == (17, {"autoscaling": {"maxReplicas": 26}})
    assert "6,000 streams" in sized.arithmetic[-1] and "MAX_STREAMS=500" in sized.arithmetic[-1]
    assert sized.max_in_flight * 0.9 > 400 * 6


def test_the_title_and_the_values_are_of_the_same_pod(sized):
    found = sized(800, Chart(connection_limit=100, most_replicas=3))

    assert summary.sizing_title(found.sizing) == (
        "For 800/s: 4 replicas of 1 CPU and 320Mi, with 80 database connections"
    )
    assert yaml.safe_load(helm.render(found)) == {
        "replicaCount": 4,
        "resources": {"requests": SIZE, "limits": SIZE},
        "env": {"MAX_IN_FLIGHT": "77", "DB_MAX_CONNECTIONS": "20"},
        "autoscaling": {"minReplicas": 4, "maxReplicas": 6},
    }
    assert advice.next_step(found).startswith("deploy 4 replicas")


def test_a_database_limit_that_is_too_low_is_named_and_not_raised(sized):
    found = sized(800, Chart())

    assert "database.maxConnections to allow 100; then deploy" in advice.next_step(found)
    assert "database" not in yaml.safe_load(helm.render(found))


@pytest.mark.parametrize(("peak", "amount"), [(100, "256Mi"), (200, "320Mi"), (214, "384Mi")])
def test_a_pod_gets_half_as_much_memory_again(peak, amount):
    assert replica.memory_for(peak * 2**20)[0] == amount


def test_only_an_extrapolated_count_has_a_range():
    points = [Point(1, 100, "server"), Point(2, 188, "server")]
    near, far, furthest = (
        curve.size(curve.fit(points), points, target, 0.7) for target in (60, 300, 700)
    )

    assert near.replica_range is None
    assert far.replica_range[0] < far.replicas < far.replica_range[1]
    assert furthest.replica_range[1] is None


@pytest.mark.parametrize(
    ("by_pods", "status", "fix"),
    [
        ({"old": 2, "new": 9}, 503, "the new pods failed"),
        ({"old": 11, "new": 0}, 503, "pods were overloaded"),
        ({"old": 11, "new": 0}, 504, "raise DRAIN_DELAY"),
        ({"old": 11, "new": 0}, None, "raise DRAIN_DELAY"),
    ],
)
def test_advice_on_a_rollout_follows_which_pods_failed(fixtures, by_pods, status, fix):
    found = result.read(fixtures / "drill-kill.json")
    found.verdict, found.reasons = "fail", [Note("lost", "11 failed")]
    found.failures, found.errors = 11, [Error(found.routes[0].name, "", 11, status=status)]
    found.drill.failures_by_pods = by_pods

    assert advice.next_step(found).startswith(fix)


@pytest.mark.parametrize(("cause", "is_set"), [("cpu", False), (None, False), ("downstream", True)])
def test_max_in_flight_is_recommended_only_where_the_queue_is_elsewhere(sized, cause, is_set):
    diagnosis = cause and result.Diagnosis(cause, None, None, "", "")
    found = sized(800, Chart(connection_limit=100, most_replicas=3), diagnosis)

    assert found.sizing.max_in_flight == 77
    assert ("MAX_IN_FLIGHT" in helm.render(found), "77 in flight" in helm.render(found)) == (
        is_set,
    ) * 2
