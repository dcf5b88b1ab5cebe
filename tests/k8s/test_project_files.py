"""The Dockerfile, compose.yaml and the make targets, as far as they go with no engine."""

import re
import shlex

import pytest
import yaml

from headroom_runtime.config import parsers
from headroom_runtime.config.settings import Settings
from headroom_runtime.plan import Machine, make_plan
from headroom_runtime.project import Project
from tests.support.charts import parse
from tests.support.projects import generate, run


def test_hadolint_finds_nothing(chart):
    assert not run(["hadolint", "--failure-threshold=style", "Dockerfile"], chart.project).stdout


def test_compose_waits_for_the_whole_drain(each_chart):
    services = yaml.safe_load((each_chart.project / "compose.yaml").read_text())["services"]
    plan = make_plan(Settings(), Project(None, "shop:app", "wsgi"), Machine(1, 1, 2**20, False))
    for name in ("app", "balancer"):
        assert parsers.duration(services[name]["stop_grace_period"]) >= plan.stop_time + 5


def test_manifests_are_plain_yaml_for_the_namespace_and_image_given(database_chart):
    make = ["make", "manifests", "IMAGE=example.test:5000/shop", "TAG=1e3", "NAMESPACE=store"]
    resources = {r["kind"]: r for r in parse(run(make, database_chart.project).stdout)}
    assert "Pod" not in resources
    # Or `kubectl apply` would put them wherever its context points.
    assert {resource["metadata"]["namespace"] for resource in resources.values()} == {"store"}
    for kind in ("Deployment", "Job"):
        (container,) = resources[kind]["spec"]["template"]["spec"]["containers"]
        assert container["image"] == "example.test:5000/shop:1e3"


def test_deploy_needs_a_context_on_its_command_line(chart, tmp_path):
    environ = {"CONTEXT": "prod", "KUBE_CONTEXT": "prod", "KUBECONFIG": str(tmp_path / "none")}
    refusal = run(["make", "deploy"], chart.project, check=False, **environ)
    assert refusal.returncode == 2 and "make deploy CONTEXT=" in refusal.stdout
    assert "prod" not in refusal.stdout


def test_a_contexts_name_reaches_helm_and_the_printed_command_as_text(chart, tmp_path):
    name = "it's $(HOME) `id` a:b/c 100%s"
    (tmp_path / "config").write_text("")
    make = ["make", "deploy", f"CONTEXT={name}"]
    refusal = run(make, chart.project, check=False, KUBECONFIG=str(tmp_path / "config"))
    assert f'context "{name}" does not exist' in refusal.stdout
    command = re.search(r"up to 10 minutes.*\n(.*)", refusal.stdout)[1]
    rest = "-n default describe pods -l app.kubernetes.io/instance=shop"
    assert shlex.split(command) == ["kubectl", "--context", name, *rest.split()]


@pytest.mark.parametrize("database", ["none", "postgres"])
def test_without_kubernetes_there_is_no_trace_of_it(tmp_path, database):
    project = generate(tmp_path, kubernetes=False, database=database)
    assert (project / "Dockerfile").exists() and (project / "docs/containers.md").exists()
    ours = r"k8s|make deploy|make manifests|deployment[\w-]*\.md"
    for path in filter(lambda path: path.is_file(), project.rglob("*")):
        name = str(path.relative_to(project))
        # One says how to add the chart later, and the other then finds it.
        if name in ("docs/updating.md", "loadtest/src/headroom/targets/project.py"):
            continue
        # The load tool is the same everywhere, and works with any chart or cluster.
        general = re.match(
            r"loadtest/(src|README|Dockerfile)|docs/(headroom|capacity|drills)|.*sha256$"
            r"|.*/adoption/sensitive.py",  # it knows any app's files of credentials
            name,
        )
        if name == "docs/changelog.md":  # of the whole template
            continue
        trace = ours if general else ours + r"|kube(?!config)|helm|\bpods?\b|\bchart\b"
        assert not re.findall(trace, f"{name}\n{path.read_text()}", re.IGNORECASE), name
