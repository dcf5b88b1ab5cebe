"""A generated service, used through its Makefile as its README says."""

import json

import psutil
import pytest

from tests.support.projects import ROOT, generate, installed, run
from tests.support.serving import is_running


@pytest.mark.either_framework
def test_no_name_that_is_allowed_hides_a_module_that_it_installs(
    shared_folder, framework, tmp_path
):
    hook = (
        (ROOT / "hooks/pre_gen_project.py").read_text().replace("{{ cookiecutter | tojson }}", "{}")
    )
    exec(hook, rules := {"__name__": "hook"})
    listing = "import importlib.metadata as m; print(*m.packages_distributions())"
    project = installed(shared_folder, framework, "postgres")
    modules = set(run([project / ".venv/bin/python", "-c", listing], project).stdout.split())
    names = {module.replace("_", "-") for module in modules - {"shop"}}
    assert framework in names
    for name in (name for name in names if not rules["slug_fault"](name)):
        needs = (generate(tmp_path, project_slug=name) / "pyproject.toml").read_text()
        assert ("pyyaml" if name == "yaml" else "opentelemetry-exporter") not in needs, name


@pytest.mark.alone
def test_make_demo_ends_in_a_pass_and_leaves_no_process(tmp_path):
    before = set(psutil.process_iter())
    flags = f"ARGS=--duration 4s --warmup 1s --json {tmp_path}/result.json"
    output = run(["make", "demo", flags], ROOT).stdout
    assert "PASS" in output and "/examples/greetings" in output
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["verdict"], result["requests"]) == ("pass", 800)
    left = [p for p in set(psutil.process_iter()) - before if is_running(p)]
    assert not [p.cmdline() for p in left if "headroom" in " ".join(p.cmdline())]


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_make_capacity_takes_a_url_and_fails_when_the_limits_do_not_hold(project, running):
    url = f"URL=http://127.0.0.1:{running.port}"  # this app has none of the example's routes
    result = run(
        ["make", "capacity", url, "ARGS=--duration 1s --warmup 0s --rate 20"], project, False
    )
    assert result.returncode != 0
    assert "FAIL" in result.stdout and "404" in result.stdout


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_make_capacity_says_why_the_service_did_not_start(project):
    result = run(["make", "capacity"], project, check=False, APP_MODULE="missing:app")
    assert result.returncode != 0
    assert "No module named 'missing'" in result.stdout


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_the_systemd_unit_is_valid_and_waits_for_the_whole_drain(project, tmp_path):
    unit = (project / "systemd/shop.service").read_text()
    config = json.loads(run([project / ".venv/bin/serve", "--print-config"], project).stdout)
    seconds = int(unit.partition("TimeoutStopSec=")[2].split()[0])
    assert seconds > config["drain_delay"] + config["graceful_timeout"] + 5
    assert "OOMPolicy=continue" in unit.splitlines()
    (tmp_path / "shop.service").write_text(unit.replace("/opt/shop", str(project)))
    assert run(["systemd-analyze", "verify", tmp_path / "shop.service"], tmp_path).stdout == ""
