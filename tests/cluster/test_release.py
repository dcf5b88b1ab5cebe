"""What only a real API server and kubelet can show about the chart's values."""

import json
import subprocess
from datetime import datetime

from tests.support.releases import eventually, is_ready, names

AWKWARD = {
    "TRUTH": "true",
    "NUMBER": "1e3",
    "OCTAL": "010",
    "NOTHING": "null",
    "QUOTES": """it's "so": #1 \\n {{ .Values }} é 😀""",
    "LINES": " one\n\ttwo\n",
    "DOLLARS": "$(PORT) $$ $$(PORT) $HOME",
}
SIDECAR = ["sh", "-c", "trap exit TERM; echo beside; sleep 3600 & wait"]
JOBS = """
import asyncio, logging, sqlalchemy
from shop.db import fetch

async def count():
    logging.info("books: %s", await fetch(sqlalchemy.text("SELECT count(*) FROM books")))

async def work(stop):
    await count()
    await stop.wait()
    await asyncio.sleep(3)
    logging.info("cleaned up")

async def crash():
    await asyncio.sleep(6)
    raise RuntimeError("a bad worker")
"""


def environment(namespace, pod):
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    return json.loads(namespace.kubectl("exec", *names([pod]), "--", "python", "-c", show))


def test_settings_arrive_as_typed_and_a_changed_secret_restarts_the_pods(built, cluster):
    service = built("flask", "none")
    release = cluster.release(service.project, service.image)
    namespace = release.namespace
    env = AWKWARD | {"DRAIN_DELAY": "0"}
    values = {"replicaCount": 1, "env": env, "existingSecrets": ["keys"]}
    assert 'has no Secret "keys"' in release.deploy(check=False, **values).stdout

    namespace.apply("Secret", "keys", stringData={"KEY": "first", "PORT": "9000"})
    release.deploy(**values)
    (first,) = release.settled(1)
    expected = env | {"KEY": "first", "PORT": "8000", "APP_CPUS": "50m"}
    assert environment(namespace, first).items() >= expected.items()
    assert not namespace.kubectl("exec", *names([first]), "--", "find", "/run/", "-name", "token")

    release.deploy(**values)
    assert names(release.pods()) == names([first])
    namespace.apply("Secret", "keys", stringData={"KEY": "second"})
    release.deploy(**values)
    assert environment(namespace, *release.settled(1))["KEY"] == "second"


def test_plain_manifests_run_and_a_failed_migration_stops_an_upgrade(built, cluster):
    service, postgres = built("fastapi", "postgres"), cluster.postgres()
    plain = cluster.release(service.project, service.image, postgres)
    manifests = plain.make("manifests", replicaCount=0).stdout
    plain.namespace.kubectl("apply", "--filename=-", stdin=manifests)
    plain.namespace.kubectl("wait", "--for=condition=Complete", "jobs", "--all", "--timeout=180s")
    assert postgres.query("SELECT count(*) FROM books") == "0"

    release = cluster.release(service.project, service.image, postgres)
    release.deploy(replicaCount=1)
    before = names(release.settled(1))
    env = {"DATABASE_URL": postgres.url.replace(":test@", ":wrong@")}
    assert release.deploy(replicaCount=1, env=env, check=False).returncode != 0
    assert names(filter(is_ready, pods := release.pods())) == names(pods) == before
    log = release.namespace.kubectl("logs", "--selector=app.kubernetes.io/component=migration")
    assert "password authentication failed" in log


def test_a_worker_a_cronjob_and_a_sidecar_run_from_values_alone(built, cluster):
    service, postgres = built("fastapi", "postgres"), cluster.postgres()
    release = cluster.release(service.project, service.image, postgres)
    namespace = release.namespace
    jobs = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "jobs"}}
    values = {
        "replicaCount": 1,
        "existingSecrets": [],
        "env": {
            "WEB_CONCURRENCY": "1",
            "PYTHONPATH": "/jobs",
            "DATABASE_URL_FILE": "/secret/DATABASE_URL",
        },
        "serviceAccount": {"annotations": {"cloud/role": "shop"}},
        "extraObjects": [jobs | {"data": {"jobs.py": JOBS}}],
        # The migration runs before that ConfigMap exists.
        "volumes": [
            {"name": "jobs", "configMap": {"name": "jobs", "optional": True}},
            {"name": "secret", "secret": {"secretName": "shop"}},
        ],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("jobs", "secret")],
        "cronJobs": {"count": {"command": ["job", "jobs:count"], "schedule": "* * * * *"}},
        "extraContainers": [{"name": "sidecar", "image": service.image, "command": SIDECAR}],
    }
    release.deploy(
        workers={"mail": {"command": ["job", "jobs:work"], "startupSeconds": 1}}, **values
    )

    def pods(component):
        return namespace.get("pods", f"--selector=app.kubernetes.io/component={component}")

    def log(pod, container="app"):
        return namespace.kubectl("logs", *names([pod]), f"--container={container}")

    (server,), (worker,), (migration,) = release.settled(1), pods("worker"), pods("migration")
    assert {pod["spec"]["serviceAccountName"] for pod in (server, worker, migration)} == {"shop"}
    notes = namespace.get("serviceaccount", "shop")["metadata"]["annotations"]
    assert notes["cloud/role"] == "shop" and "helm.sh/hook" not in notes
    (addresses,) = namespace.get("endpointslices")
    assert {each["targetRef"]["name"] for each in addresses["endpoints"]} == names([server])
    assert log(server, "sidecar") == log(worker, "sidecar") == "beside"

    eventually(lambda: "books: [(0,)]" in log(worker), "the worker's query")
    follow = [*namespace.kubectl_command, "logs", "--follow", "--container=app", *names([worker])]
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as following:
        following.stdout.readline()
        crashing = {"mail": {"command": ["job", "jobs:crash"]}}
        arguments = "ARGS=--no-hooks --timeout=25s"
        failed = release.deploy(arguments, workers=crashing, check=False, **values)
        assert failed.returncode != 0 and "shop-mail" in failed.stdout, failed.stdout
        (last_words,) = (json.loads(line) for line in following.stdout if "cleaned up" in line)
    (successor,) = eventually(lambda: pods("worker"), "the new worker")
    created = datetime.fromisoformat(successor["metadata"]["creationTimestamp"])
    assert created >= datetime.fromisoformat(last_words["time"]).replace(microsecond=0)
    eventually(lambda: "a bad worker" in json.dumps(pods("worker")[0]["status"]), "its crash")

    ran = eventually(
        lambda: [p for p in pods("cron") if p["status"]["phase"] == "Succeeded"], "cron"
    )
    assert "books: [(0,)]" in [json.loads(line)["message"] for line in log(ran[0]).splitlines()]


def test_no_pod_goes_when_autoscaling_is_turned_on_or_in_a_later_upgrade(built, cluster):
    service = built("flask", "none")
    release = cluster.release(service.project, service.image)
    namespace = release.namespace
    values = {
        "env": {"WEB_CONCURRENCY": "1", "DRAIN_DELAY": "0"},
        "ingress": {"enabled": True},
        "networkPolicy": {"enabled": True},
    }

    def deploy(**more):
        release.deploy(**values, **more)
        return namespace.get("deployment", "shop")

    fixed = {"enabled": True, "minReplicas": 2, "maxReplicas": 2}
    deploy(autoscaling=fixed)
    first = names(release.settled(2))
    before = namespace.get("deployment", "shop")["metadata"]["generation"]
    # The autoscaler would soon fix a count that was set back, but not the generation.
    upgraded = deploy(autoscaling=fixed, service={"annotations": {"changed": "yes"}})
    assert upgraded["metadata"]["generation"] == before

    free = {"enabled": True, "minReplicas": 1, "maxReplicas": 3}
    deploy(replicaCount=2)
    assert deploy(autoscaling=free)["spec"]["replicas"] == 2
    namespace.kubectl("scale", "deployment/shop", "--replicas=3")  # as the autoscaler would
    assert deploy(autoscaling=free)["spec"]["replicas"] == 3
    assert first < names(release.settled(3))
