"""`make drill` on a laptop with no cluster."""

import pytest

from tests.support.containers import BESIDE_CONTAINERS, Compose, edit
from tests.support.drills import make_drill
from tests.support.load_tool import HEADROOM

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def compose(built, tmp_path_factory):
    project = built("flask", "none").copy(tmp_path_factory.mktemp("compose"))
    (project / ".env").write_text("WEB_CONCURRENCY=1\nMAX_IN_FLIGHT=40\n")
    edit(project / "compose.yaml", "    cpus:", "    healthcheck: {interval: 1s}\n    cpus:")
    with Compose(project) as compose:
        yield compose.up()


def drill(compose, kind, *flags):
    """Each request takes a second and a replica holds 40, so its capacity is 40/s."""
    (compose.project / "loadtest/locustfile.py").write_text(
        "import locust\nclass Visitor(locust.FastHttpUser):\n"
        "    tasks = [lambda user: user.client.get('/examples/wait?ms=1000')]\n"
    )
    tool = " ".join(map(str, [*BESIDE_CONTAINERS, HEADROOM]))
    variables = [f"DRILL={kind}", f"HEADROOM={tool}"]
    flags = [*flags, "--max-errors=5%"]  # the balancer picks a replica at random
    return make_drill(compose.project, *variables, flags=flags, **compose.environ)


@pytest.mark.thorough
def test_scale_sizes_a_fleet_checks_it_and_puts_the_count_back(compose):
    search = ["--replicas=1,2", "--rate=33", "--precision=100%"]
    run = drill(compose, "scale", *search, "--target=20", "--verify", "--values=sized.yaml")

    assert (run.status, len(compose.replicas())) == (0, 1)
    one, two = run.drill["points"]
    assert one["capacity"] <= 40 < two["capacity"] <= 80
    assert list(two["shares"].values()) == pytest.approx([0.5, 0.5], abs=0.15)
    assert run.result["server"]["timeline"]  # it found the replicas by itself
    count = run.result["sizing"]["replicas"]
    assert f"ok     20/s on {count} replicas: 0 of 40 requests failed" in run.out
    assert f"replicaCount: {count}" in (compose.project / "sized.yaml").read_text()


@pytest.mark.thorough
def test_kill_fails_where_the_rest_cannot_hold_the_rate(compose):
    run = drill(compose, "kill", "--start-replicas=2", "--rate=55", "--allowance=1s")

    assert (run.result["verdict"], len(compose.replicas())) == ("fail", 1)
    assert run.result["reasons"][0]["message"].startswith("the rest alone: ")
    assert run.drill["seconds_to"]["recover"] > 3
