"""Each panel's query, against a real Prometheus that scrapes a loaded service."""

import json
import math
import re
import subprocess
from urllib.parse import urlencode

import pytest

from benchmarks.stacks import free_port
from headroom_runtime.project import latency_limit
from headroom_runtime.serve.startup.preflight import is_listening
from tests.support.charts import Chart
from tests.support.projects import generate, run
from tests.support.serving import request, wait_for
from tests.support.stubs import Stub


@pytest.fixture
def query(serve, tmp_path):
    target = {"targets": [f"127.0.0.1:{serve.metrics_port}"], "labels": {"namespace": "store"}}
    job = {"job_name": "shop-metrics", "scrape_interval": "1s", "static_configs": [target]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    port = free_port()
    command = ["prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=series"]

    def query(text):
        reply = request(port, "GET", f"/api/v1/query?{urlencode({'query': text})}")
        assert reply.status in (200, 503), reply.body  # 503 while it starts
        found = reply.json()["data"]["result"] if reply.status == 200 else []
        return [value for each in found if math.isfinite(value := float(each["value"][1]))]

    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path) as p:
        try:
            wait_for(lambda: is_listening("127.0.0.1", port))
            yield query
        finally:
            p.terminate()


def queries(dashboard):
    """With the variables filled in, and without the zero that stands in for no series."""
    known = {each["name"]: each.get("query") for each in dashboard["templating"]["list"]}
    known["__rate_interval"] = "1m"
    return {
        (panel["title"], target["refId"]): re.sub(
            r"\$(\w+)", lambda name: known[name[1]], target["expr"].replace(" or vector(0)", "")
        )
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_no_panel_is_empty_and_the_budgets_follow_the_objective(project, serve, query):
    chart, values = Chart(project), {"slo": {"p99": "350ms", "maxErrors": "50%"}}
    found = chart.one("ConfigMap", grafanaDashboard={"enabled": True}, **values)
    assert found["metadata"]["labels"]["grafana_dashboard"] == "1"
    panels = queries(json.loads(*found["data"].values()))
    latency = chart.settings(**values)["SLO_LATENCY"]
    serve.start(APP_MODULE="fastapi_calls:app", WEB_CONCURRENCY=1, SLO_LATENCY=latency)

    # These are all there before Prometheus first sees their series, which then never grows.
    assert {serve.get("/crash").status for _ in range(5)} == {500}
    wait_for(lambda: query(panels["Error budget left", "A"]) == [-1])
    wait_for(lambda: query(panels["Errors", "A"]) and max(query(panels["Errors", "A"])) == 1)

    def empty_panels():
        for path in ("/work", "/work?wait=0.4", "/status/500", f"/relay?url={other.url}"):
            serve.get(path)
        return [name for name, text in panels.items() if not query(text)]

    with Stub() as other:
        try:
            wait_for(lambda: not empty_panels(), 90)
        finally:
            assert empty_panels() == []
    assert len(panels) > 15
    assert "0.35" in {s.labels["le"] for s in serve.samples("http_request_duration_seconds_bucket")}
    # Since then a quarter fail and a quarter are slow, give or take where the scrapes fell.
    assert -1 < query(panels["Error budget left", "A"])[0] < 1
    assert query(panels["Latency budget left", "A"])[0] < 0


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ('p99 = "300ms"', 0.3),
        ('\ufeffp99 = "1.5 Seconds"\r\n', 1.5),
        ('p99 = "1_200 milliseconds"', 1.2),
        ("p99 = 300", None),
        ("not toml", None),
    ],
)
def test_serve_takes_the_latency_from_capacity_toml_and_never_stops_for_it(tmp_path, line, seconds):
    (tmp_path / "loadtest").mkdir()
    (tmp_path / "loadtest/capacity.toml").write_bytes(line.encode())
    assert latency_limit(tmp_path) == pytest.approx(seconds)


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_the_objective_starts_equal_everywhere_and_the_service_says_when_it_drifts(
    project, tmp_path
):
    copy = generate(tmp_path)
    test = [project / ".venv/bin/pytest", "--noconftest", "tests/test_objective.py"]
    assert "2 passed" in run(test, copy).stdout
    shown = json.loads(run([project / ".venv/bin/serve", "--print-config"], copy).stdout)
    in_file = json.loads((copy / "k8s/dashboard.json").read_text())
    in_chart = Chart(copy).one("ConfigMap", grafanaDashboard={"enabled": True})["data"]
    boxes = [
        [each["query"] for each in dashboard["templating"]["list"][-2:]]
        for dashboard in (in_file, json.loads(*in_chart.values()))
    ]
    assert boxes == [[str(shown["slo_latency"]), "0.001"]] * 2

    limits = copy / "loadtest/capacity.toml"
    limits.write_text(limits.read_text().replace("250ms", "0.25s").replace("0.1%", "1%"))
    said = run(test, copy, check=False).stdout
    assert "1 failed, 1 passed" in said and "max-errors is 1% in loadtest/capacity.toml" in said
