"""`headroom drill` on a real cluster, with the load coming from its own pods."""

import json
import os
import pty
import signal

import pytest

from tests.support.cluster import Cluster
from tests.support.containers import ONLINE, docker, requests_logged, tag_by_content, unique
from tests.support.drills import QUICK, Command, deploy, make_drill
from tests.support.load_tool import HEADROOM
from tests.support.projects import run
from tests.support.releases import CONTEXT, eventually, load, names
from tests.support.remote_traffic import RemoteTraffic
from tests.support.traefik import HOST, start_traefik

pytestmark = pytest.mark.xdist_group("drill")  # they share one release

ASK = """
import ssl, sys, urllib.request as web
for scheme in ("http", "https"):
    headers = {"Host": sys.argv[1], "X-Forwarded-For": "203.0.113.9"}
    request = web.Request(f"{scheme}://traefik/whoami", headers=headers)
    print(web.urlopen(request, context=ssl._create_unverified_context()).read().decode().strip())
"""


@pytest.fixture(scope="module")
def flask(built):
    return built("flask", "none")


@pytest.fixture(scope="module")
def load_image(flask):
    tag = unique("build")
    run([*ONLINE, "make", "load-image", "IMAGE=localhost/shop", f"TAG={tag}"], flask.project)
    return load(tag_by_content(f"localhost/shop-load:{tag}"))


@pytest.fixture(scope="module")
def shop(request, tmp_path_factory, flask):
    """Two replicas. A test leaves them so."""
    with Cluster(request, tmp_path_factory.mktemp("shop")) as cluster:
        yield deploy(cluster.release(flask.project, flask.image), replicaCount=2)


@pytest.fixture
def start(tmp_path, load_image):
    started = []

    def start(release, command, *flags, path="/", yes=True, **options):
        where = [f"--context={CONTEXT}", f"--namespace={release.namespace.name}"]
        where += ["--deployment=shop", "--in-cluster=1", f"--image={load_image}", "--pod-cpu=50m"]
        words = [HEADROOM, *command.split(), release.url + path, *where, *QUICK, *flags]
        words += ["--json=result.json", *["--yes"] * (yes and "drill" in command)]
        started.append(Command(tmp_path, *words, **options))
        return started[-1]

    yield start
    for command in started:
        command.process.terminate()
        command.process.wait()


def count(release):
    return release.namespace.get("deployment", "shop")["spec"]["replicas"]


def load_pods(release):
    return release.namespace.get("jobs,pods", "--selector=app.kubernetes.io/name=headroom")


@pytest.mark.alone
def test_make_drill_rolls_out_a_new_image_behind_an_ingress_and_loses_nothing(
    cluster, flask, load_image, tmp_path
):
    shop = cluster.release(flask.project, flask.image)
    namespace, controller = shop.namespace, start_traefik(shop.namespace, tmp_path)
    values = {"ingress": {"enabled": True, "hosts": [{"host": HOST, "paths": [{"path": "/"}]}]}}
    # The values for OpenShift and IPv6, which the load and its counters must follow.
    values["podSecurityContext"] = {"runAsUser": None}
    env = {"TRUSTED_PROXIES": controller, "BIND_ADDRESS": "::", "DRAIN_DELAY": "5s"}
    deploy(shop, "echoing", env, replicaCount=2, **values)

    asker = shop.settled(2)[0]
    ask = [*namespace.kubectl_command, "exec", *names([asker]), "--", "python", "-c", ASK, HOST]
    said = eventually(lambda: (done := run(ask, ".", False)).returncode == 0 and done, "a route")
    assert list(map(json.loads, said.stdout.splitlines())) == [
        {"client": asker["status"]["podIP"], "url": f"{scheme}://{HOST}/whoami"}
        for scheme in ("http", "https")
    ]

    docker("tag", flask.image, new_image := "localhost/shop:next")
    project = flask.copy(tmp_path)
    (project / "loadtest/paths.py").write_text('SLOW = "/examples/wait?ms=500"')
    with (project / "loadtest/locustfile.py").open("a") as locustfile:
        locustfile.write("from paths import SLOW\n")
        locustfile.write("Visitor.tasks += [lambda user: user.client.get(SLOW, name='slow')] * 5\n")
    old = names(shop.settled(2))
    where = [f"CONTEXT={CONTEXT}", f"NAMESPACE={shop.namespace.name}", "PODS=2"]
    image = ["IMAGE=localhost/shop", f"TAG={load_image.partition(':')[2]}"]
    flags = ["--rate=40", "--arrivals=even", "--pod-cpu=50m", f"--new-image={load(new_image)}"]
    flags += ["--base-url http://traefik", f"-H Host:{HOST}"]
    drill = make_drill(project, "DRILL=rollout", *where, *image, flags=flags)

    assert (drill.status, drill.result["verdict"], drill.result["failures"]) == (0, "pass", 0)
    assert "shares_unknown" not in [note["code"] for note in drill.result["warnings"]]
    assert not old & names(shop.pods())
    assert new_image in [pod["spec"]["containers"][0]["image"] for pod in shop.pods()]
    (app,) = namespace.get("deployment", "shop")["spec"]["template"]["spec"]["containers"]
    assert app["image"] == flask.image
    assert load_pods(shop) == []
    assert list(drill.phases) == ["before", "during", "after"]
    for phase in drill.phases.values():
        assert phase["requests"] == 40 * (phase["end"] - phase["start"])
    assert 0 < drill.phases["before"]["node_cpu"] <= 1
    assert drill.result["generator"]["processes"] == 2
    assert {"GET slow", "POST /examples/greetings"} <= {r["name"] for r in drill.result["routes"]}
    page = (project / "drill-rollout.html").read_text()
    assert page.count(f"s: rolling 2 replicas to {new_image}</span>") == 3  # in each chart of time


@pytest.mark.alone
@pytest.mark.thorough
def test_a_rollout_fails_where_the_drain_is_switched_off(cluster, flask, start):
    off = {"DRAIN_DELAY": "0", "GRACEFUL_TIMEOUT": "0"}
    release = deploy(cluster.release(flask.project, flask.image), env=off, replicaCount=1)
    drill = start(release, "drill rollout", "--rate=20", path="/examples/wait?ms=800").finish()

    assert (drill.status, drill.reasons) == (1, ["lost"])
    assert drill.phases["before"]["failures"] == 0 < drill.phases["during"]["failures"]
    assert drill.drill["failures_by_pods"]["old"] > drill.drill["failures_by_pods"]["new"]
    assert "DRAIN_DELAY will not help" not in drill.out


def test_a_rollout_spares_a_hanging_service_and_blames_cold_pods(cluster, flask, start):
    release = deploy(cluster.release(flask.project, flask.image), "unwell", replicaCount=1)
    old = names(release.settled(1))
    hanging = start(release, "drill rollout", "--rate=10", path="/hanging").finish()

    # Other tests may fill the node, which makes it inconclusive and not a failure.
    assert (hanging.reasons[0], names(release.pods())) == ("unwell", old)

    cold = start(release, "drill rollout", "--rate=10", "--warmup=2s", path="/cold").finish()

    assert cold.reasons in (["lost"], ["node_cpu"])
    assert cold.drill["failures_by_pods"] == {"old": 0, "new": 10}
    assert cold.reasons == ["node_cpu"] or "the new pods failed while they were cold" in cold.out


@pytest.mark.alone
def test_a_killed_replica_loses_what_it_held_and_is_replaced(shop, start):
    old = names(shop.settled(2))
    drill = start(shop, "drill kill", "--rate=40", path="/examples/wait?ms=500").finish()

    assert (drill.status, len(old & names(shop.settled(2)))) == (0, 1)
    assert drill.result["failures"] == drill.phases["the loss"]["failures"] > 0
    assert drill.drill["seconds_to"]["recover"] > 0


@pytest.mark.alone
@pytest.mark.thorough
def test_one_row_lock_is_reported_as_not_scaling(built, cluster, start):
    service, postgres = built("fastapi", "postgres"), cluster.postgres()
    postgres.query("create table counter as select 0 as n")
    release = cluster.release(service.project, service.image, postgres)
    deploy(release, "locking", replicaCount=1, migration={"enabled": False})
    search = ["--replicas=1,2", "--rate=16", "--precision=100%", "--p99=400ms", "--target=100"]
    drill = start(release, "drill scale", *search, path="/count").finish()

    assert (drill.status, drill.reasons[0]) == (1, "efficiency")
    one, two = drill.drill["points"]
    assert 5 < one["capacity"] < 30 > two["capacity"]
    assert len(two["shares"]) == 2
    assert sum(two["shares"].values()) == pytest.approx(1, abs=0.001)
    assert count(release) == 1
    assert drill.result["diagnosis"]["cause"] == "db_query"
    assert drill.result["diagnosis"]["location"].endswith(" in count")
    assert "ore replicas will not help" in " ".join(drill.out.split())
    # Helm must still own the count that the drill changed and put back.
    deploy(release, "locking", replicaCount=0, migration={"enabled": False})


@pytest.mark.alone
def test_a_scale_drills_own_values_deploy_and_hold_the_target(built, cluster, start, tmp_path):
    service = built("fastapi", "postgres")
    release = cluster.release(service.project, service.image, cluster.postgres())
    size = {"cpu": "300m", "memory": "256Mi"}
    pod = {"resources": {"requests": size, "limits": size}, "env": {"DB_MAX_CONNECTIONS": "12"}}
    deploy(release, "querying", replicaCount=1, migration={"enabled": False}, **pod)
    plan = start(release, "drill scale", "--replicas=1,2,4,9", yes=False).finish()
    search = ["--replicas=1,2", "--rate=9", "--precision=100%", "--p99=500ms", "--target=10"]
    search += ["--min-efficiency=1%", "--values=sized.yaml"]
    drill = start(release, "drill scale", *search, path="/report").finish()

    assert "9 replicas, which may open 108 database connections" in plan.out
    assert (drill.status, drill.result["service"]["image"]) == (0, service.image)
    count = drill.result["sizing"]["replicas"]
    assert f"{count} replicas of 0.3 CPU and 256Mi, with {12 * count} database" in drill.out

    # Only the drill's file says how large the pods are, and how many.
    sized = f"ARGS=--values {tmp_path / 'sized.yaml'}"
    deploy(release, "querying", arguments=[sized], migration={"enabled": False})
    sizes = [each["spec"]["containers"][0]["resources"] for each in release.settled(count)]
    check = start(release, "check", "--rate=10", "--warmup=2s", "--p99=500ms", path="/report")

    assert sizes == [pod["resources"]] * count
    assert (checked := check.finish()).status == 0
    assert checked.result["routes"][0]["queries"] >= 1  # it found the replicas by itself


@pytest.mark.alone
@pytest.mark.thorough
def test_an_autoscaler_refuses_scale_and_is_seen_to_add_pods(cluster, flask, start, metrics):
    hpa = {"enabled": True, "minReplicas": 1, "maxReplicas": 2}
    release = cluster.release(flask.project, flask.image)
    deploy(release, "burning", autoscaling=hpa, resources={"requests": {"cpu": "250m"}})
    refusal = start(release, "drill scale").finish()
    drill = start(release, "drill autoscale", "--rate=30", "--patience=4m", path="/burn").finish()

    assert refusal.status == 2
    assert "deploy with autoscaling off" in refusal.out
    assert (drill.status, count(release)) == (0, 2)
    times, counts = drill.drill["seconds_to"], drill.drill["replicas"]
    assert 0 < times["first_new_pod"] < times["first_ready_pod"]
    assert (counts[0]["ready"], counts[-1]["ready"]) == (1, 2)


def test_plain_kept_alive_clients_move_to_a_new_replica(shop):
    namespace, old = shop.namespace, names(shop.settled(2))
    with RemoteTraffic(namespace.start_client(shop.image), "shop") as traffic:
        namespace.kubectl("scale", "deployment/shop", "--replicas=3")
        (new,) = names(shop.settled(3)) - old
        eventually(lambda: requests_logged(namespace.kubectl("logs", new)) > 20, "a move", 40)
    namespace.kubectl("scale", "deployment/shop", "--replicas=2")

    assert traffic.failures == []


def test_ctrl_c_puts_the_count_back_and_removes_the_pods(shop, start):
    command = start(shop, "drill scale", "--replicas=1,2", "--duration=5m", "--rate=10")
    command.until("step 1")
    assert count(shop) == 1
    command.process.send_signal(signal.SIGINT)
    drill = command.finish()

    assert (drill.status, drill.reasons) == (130, ["interrupted"])
    assert (count(shop), load_pods(shop)) == (2, [])


def test_the_pods_of_a_killed_command_end_by_themselves(shop, start):
    command = start(shop, "check", "--rate=10", "--duration=10m").until("10/s: ")
    assert len(load_pods(shop)) == 2  # the job and its pod
    command.process.kill()

    eventually(lambda: not load_pods(shop), "the load's job to go", timeout=60)


def test_a_lost_pod_makes_a_check_inconclusive(shop, start):
    command = start(shop, "check", "--rate=10", "--duration=10m").until("10/s: ")
    shop.namespace.kubectl("delete", "pods", "--selector=app.kubernetes.io/name=headroom")
    check = command.finish()

    assert (check.status, check.reasons, load_pods(shop)) == (3, ["worker_lost"], [])


@pytest.mark.parametrize(
    ("flags", "path", "cause"),
    [
        (["--pod-cpu=999", "--patience=5s"], "/", "lower --pod-cpu, which is 999"),
        ([], "/healthz", "no replica of deployment shop"),
    ],
)
def test_what_stops_a_drill_is_named_and_nothing_is_left(shop, start, flags, path, cause):
    old = names(shop.settled(2))
    drill = start(shop, "drill rollout", "--rate=10", *flags, path=path).finish()

    assert (drill.status, load_pods(shop), names(shop.pods())) == (2, [], old)
    assert cause in drill.out.splitlines()[-1]


@pytest.mark.alone
@pytest.mark.thorough
def test_a_new_image_that_cannot_be_pulled_is_named_and_the_old_one_is_put_back(shop, start):
    old, missing = names(shop.settled(2)), "localhost/shop:never-built"
    flags = ["--rate=10", f"--new-image={missing}", "--patience=30s"]
    drill = start(shop, "drill rollout", *flags).finish()

    assert (drill.status, names(shop.settled(2))) == (2, old)
    assert missing in drill.out.splitlines()[-1]
    assert f"set the image back to {shop.image}" in drill.out


def test_other_traffic_is_not_taken_for_the_drills_own(shop, start):
    old = names(shop.settled(2))
    with RemoteTraffic(shop.namespace.start_client(shop.image), "shop"):
        drill = start(shop, "drill kill", "--rate=10", path="/healthz").finish()

    assert (drill.status, names(shop.pods())) == (2, old)
    assert "counters show other traffic" in drill.out.splitlines()[-1]


@pytest.mark.parametrize("answer", [None, b"n\n"])
def test_it_says_what_it_would_do_and_does_nothing_without_a_yes(shop, start, answer):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer or b"")
    stdin = {"stdin": terminal} if answer else {}
    drill = start(shop, "drill scale", "--replicas=1,3", yes=False, **stdin).finish()
    os.close(keyboard)
    os.close(terminal)

    assert (drill.status, count(shop), load_pods(shop)) == (2, 2, [])
    assert f"scale it to 1, 3 replicas, and each time OVERLOAD {shop.url}/" in drill.out
    assert ("Go on?" if answer else "add --yes") in drill.out


def test_a_missing_permission_is_named_before_anything_is_done(shop, start, tmp_path):
    namespace = shop.namespace
    namespace.kubectl("create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer")
    (shim := tmp_path / "kubectl").write_text(
        '#!/bin/sh\nPATH=${PATH#*:} exec kubectl --as=viewer "$@"\n'
    )
    shim.chmod(0o755)
    drill = start(shop, "drill kill", "--rate=10", PATH=f"{tmp_path}:{os.environ['PATH']}").finish()

    assert drill.status == 2
    assert "you lack permission to create pods/exec, delete pods in" in drill.out
