"""The chart's switches, in pairs and all together, give valid resources and the right ones."""

import itertools
import json
import re
import shutil
from collections import defaultdict

import pytest
import yaml

from tests.support.charts import parse
from tests.support.projects import run

ADDS = {
    "autoscaling.enabled": ["HorizontalPodAutoscaler"],
    "grafanaDashboard.enabled": ["ConfigMap"],
    "httpRoute.enabled": ["HTTPRoute"],
    "ingress.enabled": ["Ingress"],
    "migration.enabled": ["Job"],
    "networkPolicy.enabled": ["NetworkPolicy"],
    "podDisruptionBudget.enabled": ["PodDisruptionBudget"],
    "prometheusRule.enabled": ["PrometheusRule"],
    "serviceAccount.create": ["ServiceAccount"],
    "serviceMonitor.enabled": ["Service", "ServiceMonitor"],
}
CUSTOM = {"HTTPRoute", "PrometheusRule", "ServiceMonitor"}  # their schemas are not Kubernetes's own


def switches(chart):
    values = yaml.safe_load((chart.path / "values.yaml").read_text())
    sections = {name: section for name, section in values.items() if isinstance(section, dict)}
    return [
        f"{name}.{key}"
        for name in sections
        for key in ("enabled", "create")
        if key in sections[name]
    ]


def values_for(names, chosen):
    return {name.split(".")[0]: {name.split(".")[1]: name in chosen} for name in names}


def render_together(chart, folder, many):
    """As the subcharts of one chart, since starting Helm for each would be slow."""
    aliases = [f"variant-{number}" for number in range(len(many))]
    shutil.copytree(chart.path, folder / "charts/shop", dirs_exist_ok=True)
    needs = [{"name": "shop", "version": "0.1.0", "alias": alias} for alias in aliases]
    parent = {"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": needs}
    (folder / "Chart.yaml").write_text(json.dumps(parent))
    result = chart.helm("template", "shop", folder, **dict(zip(aliases, many, strict=True)))
    assert result.returncode == 0, result.stderr
    found = defaultdict(list)
    for text in re.split(r"(?m)^---\n", result.stdout)[1:]:
        alias = re.search(r"variant-\d+", text)[0]
        found[alias].append(text.replace(alias, "shop").strip())
    return [found[alias] for alias in aliases]


def test_every_pair_is_valid_on_the_oldest_and_a_new_kubernetes(each_chart, tmp_path):
    names = switches(each_chart)
    sizes = (0, 1, 2, len(names) - 1, len(names))
    choices = [chosen for size in sizes for chosen in itertools.combinations(names, size)]
    assert len(names) >= 9
    many = [values_for(names, chosen) | {"nameOverride": "shop"} for chosen in choices]
    rendered, distinct = [], set()
    for first in range(0, len(many), 32):  # Helm's time grows with the square of this
        rendered += render_together(each_chart, tmp_path, many[first : first + 32])
    for chosen, texts in zip(choices, rendered, strict=True):
        kinds = [re.search(r"(?m)^kind: (\w+)", text)[1] for text in texts]
        added = [kind for name in chosen for kind in ADDS[name]]
        assert sorted(kinds) == sorted(["Deployment", "Pod", "Service", *added]), chosen
        distinct.update(texts)

    resources = [r for r in parse("\n---\n".join(distinct)) if r["kind"] not in CUSTOM]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(resources))
    for version in ("1.27", "1.36"):
        report = run(["kubernetes-validate", "--strict", "-k", version, "all.yaml"], tmp_path)
        assert report.stdout.count(" passed ") == len(resources), report.stdout


def test_lint_passes_with_each_switch_alone_and_with_all(each_chart):
    names = switches(each_chart)
    for chosen in [[], names, *([name] for name in names)]:
        result = each_chart.helm("lint", "--strict", each_chart.path, **values_for(names, chosen))
        assert result.returncode == 0, result.stdout


def test_routes_and_the_monitor_lead_to_ports_that_exist(chart):
    names = switches(chart)
    resources = chart.render(**values_for(names, names), service={"port": 8080})
    spec = {r["kind"]: r["spec"] for r in resources if "spec" in r}
    public, metrics = (r for r in resources if r["kind"] == "Service")
    template = spec["Deployment"]["template"]
    ports = {port["name"] for port in template["spec"]["containers"][0]["ports"]}

    name = public["metadata"]["name"]
    assert spec["HTTPRoute"]["rules"][0]["backendRefs"] == [{"name": name, "port": 8080}]
    backend = spec["Ingress"]["rules"][0]["http"]["paths"][0]["backend"]
    assert backend == {"service": {"name": name, "port": {"number": 8080}}}
    assert [(p["port"], p["targetPort"]) for p in public["spec"]["ports"]] == [(8080, "http")]
    assert {rule["ports"][0]["port"] for rule in spec["NetworkPolicy"]["ingress"]} == ports

    wanted = spec["ServiceMonitor"]["selector"]["matchLabels"].items()
    assert wanted <= metrics["metadata"]["labels"].items()
    assert not wanted <= public["metadata"]["labels"].items()
    (port,) = metrics["spec"]["ports"]
    assert spec["ServiceMonitor"]["endpoints"][0]["port"] == port["name"]
    assert port["targetPort"] in ports
    assert metrics["spec"]["selector"].items() <= template["metadata"]["labels"].items()


def test_an_empty_list_of_peers_does_not_let_everyone_in(chart):
    policy = {"enabled": True, "from": [], "metricsFrom": []}
    (rule,) = chart.one("NetworkPolicy", networkPolicy=policy)["spec"]["ingress"]
    (peer,) = rule["from"]
    assert peer["podSelector"]["matchLabels"]["app.kubernetes.io/instance"] == "shop"


@pytest.mark.parametrize("release", ["shop", "123", "r" * 53])
def test_any_release_name_gives_valid_names_and_labels(database_chart, release):
    names = switches(database_chart)
    result = database_chart.helm(
        "template", release, database_chart.path, **values_for(names, names)
    )
    assert result.returncode == 0, result.stderr
    for resource in parse(result.stdout):
        metadata = resource["metadata"]
        assert metadata["namespace"] == "store"
        assert all(0 < len(text) <= 63 for text in [metadata["name"], *metadata["labels"].values()])
