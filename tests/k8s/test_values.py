import pytest
import yaml

from headroom.analysis.fleet.replica import Chart
from headroom_runtime.config.settings import Settings
from headroom_runtime.plan import Machine, make_plan
from headroom_runtime.project import Project


def plan_for(environ):
    """What `serve` makes of a pod's settings, on a large node."""
    node = Machine(affinity=64, quota=None, open_files=2**20, terminal=False)
    return make_plan(Settings.read(environ), Project(None, "shop:app", "wsgi"), node)


@pytest.mark.parametrize(
    ("delay", "timeout"),
    [("5s", "30s"), (None, None), ("", ""), ("0", "0"), ("500ms", "2M"), (".5", "1.25 h")],
)
def test_the_grace_period_is_the_plans_stop_time_and_a_margin(chart, delay, timeout):
    env = {"DRAIN_DELAY": delay, "GRACEFUL_TIMEOUT": timeout}
    stop_time = plan_for(chart.settings(env=env)).stop_time
    assert stop_time + 5 <= chart.pod(env=env)["terminationGracePeriodSeconds"] <= stop_time + 8


def test_the_defaults_drain_as_serve_does_and_never_take_a_pod_away_first(chart):
    settings = Settings.read(chart.settings())
    assert (settings.drain_delay, settings.graceful_timeout) == (5, Settings().graceful_timeout)
    assert chart.one("Deployment")["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_probes_outlast_the_queue_and_liveness_waits_for_gunicorn(chart):
    plan, (container,) = plan_for(chart.settings()), chart.pod()["containers"]
    live, ready = container["livenessProbe"], container["readinessProbe"]
    assert (live["httpGet"]["path"], ready["httpGet"]["path"]) == ("/healthz", "/readyz")
    assert min(live["timeoutSeconds"], ready["timeoutSeconds"]) > plan.max_queue_time
    for probe in (live, container["startupProbe"]):
        assert probe["periodSeconds"] * probe["failureThreshold"] > plan.worker_timeout


def test_probes_and_ports_follow_the_settings(chart):
    env = {"PORT": "8443", "METRICS_BIND": "off", "TLS_CERT_FILE": "/c", "TLS_KEY_FILE": "/k"}
    (container,) = chart.pod(env=env)["containers"]
    assert container["ports"] == [{"name": "http", "containerPort": 8443}]
    probes = [value for name, value in container.items() if name.endswith("Probe")]
    assert [probe["httpGet"]["scheme"] for probe in probes] == ["HTTPS"] * 3


@pytest.mark.parametrize(
    ("values", "workers"),
    [
        ({}, 3),
        ({"resources": {"requests": {"cpu": 2}}}, 5),
        ({"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": 2.5}}}, 7),
        ({"resources": {"limits": {"cpu": "4"}}, "env": {"APP_CPUS": "1"}}, 3),
    ],
)
def test_workers_follow_the_limit_or_else_the_request_and_not_the_node(chart, values, workers):
    assert plan_for(chart.settings(**values)).workers == workers


def test_replicas_are_left_to_the_autoscaler_and_otherwise_set_even_to_zero(chart):
    spec = chart.one("Deployment", autoscaling={"enabled": True})["spec"]
    assert "replicas" not in spec
    assert all(c["resources"]["requests"]["cpu"] for c in spec["template"]["spec"]["containers"])
    assert chart.one("Deployment", replicaCount=0)["spec"]["replicas"] == 0


def test_only_servers_are_in_the_service_and_no_pod_has_a_token(database_chart):
    resources = {r["kind"]: r for r in database_chart.render()}
    selector = resources["Service"]["spec"]["selector"].items()
    pods = [resources[kind]["spec"]["template"] for kind in ("Deployment", "Job")]
    pods.append(resources["Pod"])
    assert [selector <= pod["metadata"]["labels"].items() for pod in pods] == [True, False, False]
    for pod in pods:
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert pod["spec"]["enableServiceLinks"] is False


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("replicas: 3", "replicas"),
        ("replicaCount: two", "replicaCount"),
        ("image: {tag: 1.10}", "tag"),
        ("autoscaling: {enabled: 'false'}", "enabled"),
        ("autoscaling: {behavior: {scaleUp: {window: 1}}}", "window"),
        ("resources: {limit: {cpu: 1}}", "limit"),
        ("resources: {limits: {memory: 512m}}", "memory"),  # half a byte
        ("maxSurge: 0", "maxSurge"),
        ("env: {DEBUG: true}", "DEBUG"),
        ("env: {COUNT: 1000}", "COUNT"),
        ("env: {A B: x}", "A B"),
        ("env: {DRAIN_DELAY: soon}", 'DRAIN_DELAY: "soon" is not a duration'),
        ("env: {PORT: http}", 'PORT: "http" is not a port'),
        ("{env: {METRICS_BIND: 'off'}, serviceMonitor: {enabled: true}}", "METRICS_BIND"),
        ("autoscaling: {enabled: true, minReplicas: 11}", "minReplicas (11) is above"),
        ("{autoscaling: {enabled: true}, resources: {requests: {cpu: null}}}", "requests.cpu"),
    ],
)
def test_a_bad_value_is_refused_by_name(chart, values, named):
    assert named in chart.refusal(**yaml.safe_load(values))


def test_the_schema_refuses_a_typo_in_every_section(each_chart):
    defaults = yaml.safe_load((each_chart.path / "values.yaml").read_text())
    free = {"env", "nodeSelector", "podAnnotations", "podLabels"}
    sections = [name for name, v in defaults.items() if isinstance(v, dict) and name not in free]
    refusal = each_chart.refusal(**{name: {f"{name}Typo": 1} for name in sections})
    assert sections and not [name for name in sections if f"{name}Typo" not in refusal]


@pytest.mark.parametrize(
    ("values", "arithmetic"),
    [
        ("replicaCount: 4", "(4 replicas + 1 surge) x 20 DB_MAX_CONNECTIONS = 100"),
        ("maxSurge: 3", "(2 replicas + 3 surge) x 20"),
        ("autoscaling: {enabled: true, maxReplicas: 10}", "(10 replicas + 3 surge) x 20"),
        ("env: {DB_MAX_CONNECTIONS: '33'}", "= 99 connections, but database.maxConnections is 97"),
        ("env: {DB_MAX_CONNECTIONS: many}", '"many" is not a count'),
    ],
)
def test_more_connections_than_the_database_allows_are_refused(database_chart, values, arithmetic):
    assert arithmetic in database_chart.refusal(**yaml.safe_load(values))


@pytest.mark.parametrize("limit", [100, 0])
def test_connections_that_just_fit_or_have_no_limit_are_accepted(database_chart, limit):
    values = {"replicaCount": 4, "database": {"maxConnections": limit}}
    assert database_chart.settings(**values)["DB_MAX_CONNECTIONS"] == "20"


@pytest.mark.parametrize(
    ("values", "chart"),
    [
        ("{}", {}),
        ("maxSurge: 3", {"surge": 3}),
        ("autoscaling: {enabled: true, maxReplicas: 9}", {"autoscaling": True, "most_replicas": 9}),
    ],
)
def test_a_sizing_asks_for_just_the_connections_that_the_chart_does(database_chart, values, chart):
    needed = Chart(**chart).connections_needed(5, 20)

    refusal = database_chart.refusal(replicaCount=5, **yaml.safe_load(values))
    assert f"= {needed} connections" in refusal
