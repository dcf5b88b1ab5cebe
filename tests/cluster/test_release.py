"""What only a real API server and kubelet can show about the chart's values."""

import json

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


def test_an_upgrade_keeps_the_autoscalers_count(built, cluster):
    service = built("flask", "none")
    release = cluster.release(service.project, service.image)
    namespace = release.namespace
    values = {
        "env": {"WEB_CONCURRENCY": "1", "DRAIN_DELAY": "0"},
        "autoscaling": {"enabled": True, "minReplicas": 3, "maxReplicas": 3},
        "ingress": {"enabled": True},
        "networkPolicy": {"enabled": True},
    }
    release.deploy(**values)
    eventually(lambda: len(release.pods()) == 3, "the autoscaler's minimum")
    before = namespace.get("deployment", "shop")["metadata"]["generation"]

    release.deploy(service={"annotations": {"changed": "yes"}}, **values)
    # The autoscaler would soon mend a count that was set back, but not the generation.
    deployment = namespace.get("deployment", "shop")
    assert (deployment["spec"]["replicas"], deployment["metadata"]["generation"]) == (3, before)
