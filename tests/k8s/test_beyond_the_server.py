"""Workers, CronJobs, the migration's identity, and the values that extend the chart."""

import json
import shutil

import pytest
import yaml

from headroom.targets import project
from tests.support.charts import parse
from tests.support.projects import run

COMMAND = ["job", "shop.jobs:tidy", "$(HOME)", "007"]
TASKS = {
    "workers": {"mail": {"command": COMMAND, "replicaCount": 2, "env": {"ROLE": "mail"}}},
    "cronJobs": {"tidy": {"command": COMMAND, "schedule": "*/5 * * * *", "timeZone": "UTC"}},
}
SIDECAR = {"name": "proxy", "image": "proxy:1"}
FROM_A_FIELD = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}
EXTENDED = TASKS | {
    "extraEnv": [FROM_A_FIELD],
    "extraContainers": [SIDECAR],
    "initContainers": [{"name": "wait", "image": "wait:1", "securityContext": {"runAsUser": 7}}],
    "priorityClassName": "high",
    "podLabels": {"team": "shop", "app.kubernetes.io/component": "server"},
    "podAnnotations": {"mesh/inject": "true", "vault/role": "shop"},
}


def templates(resources):
    """Each pod's, by its component."""
    specs = (r["spec"] for r in resources if r["kind"] in ("Deployment", "Job", "CronJob"))
    found = (spec.get("jobTemplate", {"spec": spec})["spec"]["template"] for spec in specs)
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in found}


def test_every_pod_is_the_servers_kin_and_only_the_server_is_selected(database_chart, tmp_path):
    migration = {"podAnnotations": {"mesh/inject": "false"}}
    resources = database_chart.render(**EXTENDED, migration=migration)
    pods = templates(resources)
    assert sorted(pods) == ["cron", "migration", "server", "worker"]

    server = pods["server"]["spec"]
    for component, pod in pods.items():
        spec, (app, *sidecars) = pod["spec"], pod["spec"]["containers"]
        for key in ("serviceAccountName", "securityContext", "priorityClassName", "initContainers"):
            assert spec[key] == server[key], (component, key)
        for key in ("image", "envFrom", "securityContext", "volumeMounts"):
            assert app[key] == server["containers"][0][key], (component, key)
        assert FROM_A_FIELD in app["env"]
        assert pod["metadata"]["labels"]["team"] == pod["metadata"]["annotations"]["vault/role"]
        secured = SIDECAR | {"securityContext": app["securityContext"]}
        assert sidecars == [secured] * (component in ("server", "worker"))
        assert ({"name": "ROLE", "value": "mail"} in app["env"]) == (component == "worker")
    assert server["initContainers"] == EXTENDED["initContainers"]
    assert pods["migration"]["metadata"]["annotations"]["mesh/inject"] == "false"
    assert pods["cron"]["spec"]["containers"][0]["command"] == [*COMMAND[:2], "$$(HOME)", "007"]

    (selector,) = (r["spec"]["selector"] for r in resources if r["kind"] == "Service")
    labels = {name: pod["metadata"]["labels"].items() for name, pod in pods.items()}
    assert [name for name in pods if selector.items() <= labels[name]] == ["server"]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(resources))
    run(["kubernetes-validate", "--strict", "-k", "1.27", "all.yaml"], tmp_path)


def test_every_pod_goes_to_the_nodes_that_the_values_choose(database_chart):
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    nodes = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}
    shared = {
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "pool", "operator": "Exists"}],
        "priorityClassName": "high",
    }
    affinity = {"nodeAffinity": nodes, "podAntiAffinity": apart}
    resources = database_chart.render(**TASKS, **shared, affinity=affinity)
    (helm_test,) = (r for r in resources if r["kind"] == "Pod")
    for name, pod in (templates(resources) | {"test": helm_test}).items():
        wanted = affinity if name == "server" else {"nodeAffinity": nodes}
        assert pod["spec"].items() >= (shared | {"affinity": wanted}).items(), name


@pytest.mark.parametrize(("count", "strategy"), [(1, "Recreate"), (2, "RollingUpdate")])
def test_only_a_lone_worker_is_stopped_outright_in_a_deploy(chart, count, strategy):
    resources = chart.render(workers={"mail": {"command": COMMAND, "replicaCount": count}})
    (worker,) = (r["spec"] for r in resources if r["metadata"]["name"] == "shop-mail")
    assert worker["strategy"]["type"] == strategy


def test_they_count_in_the_budget_and_in_a_sizing(database_chart, tmp_path, monkeypatch):
    env = {"DB_MAX_CONNECTIONS": "14"}
    hungry = TASKS | {"workers": {"mail": TASKS["workers"]["mail"] | {"env": env}}}
    resources = database_chart.render(**hungry, database={"maxConnections": 93})
    refusal = database_chart.refusal(**hungry, database={"maxConnections": 92})
    assert "+ 33 for workers and cronJobs = 93 connections" in refusal
    given = {"name": "DB_MAX_CONNECTIONS", "value": "5"}
    assert given in templates(resources)["cron"]["spec"]["containers"][0]["env"]

    values = yaml.safe_load((database_chart.path / "values.yaml").read_text()) | hungry
    (tmp_path / "k8s").mkdir()
    (tmp_path / "k8s/values.yaml").write_text(json.dumps(values))
    monkeypatch.chdir(tmp_path)
    assert project.chart().connections_needed(2, 20) == 93


def test_the_longest_names_fit_a_cronjob(chart):
    task = {"a" * 30: TASKS["cronJobs"]["tidy"]}
    assert (
        len(chart.one("CronJob", cronJobs=task, fullnameOverride="b" * 60)["metadata"]["name"])
        == 52
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"workers": {"Mail_Out": {"command": COMMAND}}}, "Mail_Out"),
        ({"cronJobs": {"tidy": {"command": COMMAND}}}, "schedule"),
        ({"extraEnv": [{"name": "PORT", "value": "1"}]}, "PORT is set by env or by the chart"),
        ({"slo": {"maxErrors": 0.001}}, "maxErrors"),
        ({"slo": {"p99": "250"}}, "p99"),
    ],
)
def test_a_mistake_is_named(chart, values, cause):
    assert cause in chart.refusal(**values)


def test_the_autoscaler_watches_the_app_alone_and_takes_more_metrics(chart):
    more = {"type": "Resource", "resource": {"name": "memory"}}
    values = {"autoscaling": {"enabled": True, "metrics": [more]}, "extraContainers": [SIDECAR]}
    cpu, other = chart.one("HorizontalPodAutoscaler", **values)["spec"]["metrics"]
    assert (cpu["containerResource"]["container"], other) == ("app", more)


def test_an_extra_object_stays_text_unless_it_is_given_as_a_template(chart):
    as_is = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
    as_is["data"] = {"alert": "{{ $value }}"}
    template = "apiVersion: v1\nkind: Secret\nmetadata: {name: {{ .Release.Name }}-b}"
    found = {r["kind"]: r for r in chart.render(extraObjects=[as_is, template])}
    assert (found["ConfigMap"], found["Secret"]["metadata"]["name"]) == (as_is, "shop-b")


@pytest.mark.parametrize("enabled", [True, False])
def test_a_parent_chart_can_switch_it_on_and_off(chart, tmp_path, enabled):
    shutil.copytree(chart.path, tmp_path / "charts/shop")
    needs = [{"name": "shop", "version": "0.1.0", "condition": "shop.enabled"}]
    parent = {"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": needs}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    result = chart.helm("template", "all", tmp_path, shop={"enabled": enabled, **TASKS})
    assert (result.returncode, "kind: CronJob" in result.stdout) == (0, enabled), result.stderr


def test_values_takes_several_files_or_one_with_a_space(chart, tmp_path):
    for name, text in {"a": "replicaCount: 3\nmaxSurge: 2", "b": "replicaCount: 4"}.items():
        (tmp_path / name).write_text(text)
    shutil.copy(tmp_path / "a", tmp_path / "my values")
    for files, count in {f"{tmp_path}/a {tmp_path}/b": 4, f"{tmp_path}/my values": 3}.items():
        resources = parse(run(["make", "manifests", f"VALUES={files}"], chart.project).stdout)
        (spec,) = (r["spec"] for r in resources if r["kind"] == "Deployment")
        assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxSurge"]) == (count, 2)
