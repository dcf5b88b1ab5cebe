"""promtool runs the rendered rules over made-up series, one sample a minute."""

import json

import pytest

from tests.support.projects import run

OURS = 'namespace="store",job="shop-metrics"'
APP, PROXY = "http_request_duration_seconds", "proxy_errors_total"


def series(name, values, labels="", job=OURS):
    return {"series": f"{name}{{{job},{labels}}}", "values": values}


def served(status, each_minute, slow=0):
    labels = f'route="/",status="{status}"'
    buckets = {"0.5": each_minute - slow, "2.5": each_minute, "+Inf": each_minute}
    return [
        series(f"{APP}_count", f"0+{each_minute}x20", labels),
        *(series(f"{APP}_bucket", f"0+{n}x20", f'{labels},le="{le}"') for le, n in buckets.items()),
    ]


def refused(status, each_minute, job=OURS):
    return series(PROXY, f"0+{each_minute}x20", f'status="{status}"', job)


UP = series("up", "1x20")
CASES = {
    "healthy": ([UP, *served(200, 1000, slow=5), *served(500, 5), refused(413, 500)], []),
    "idle": ([UP], []),
    "another service fails": ([UP, refused(503, 99, 'namespace="store",job="other"')], []),
    "one pod is down": ([UP, series("up", "0x20", 'pod="b"')], []),
    "all are down": ([series("up", "0x20")], ["ServiceDown"]),
    "there are no pods": ([], ["ServiceDown"]),
    "the app fails": ([UP, *served(200, 1000), *served(500, 20)], ["ServiceErrors"]),
    "only nginx answers": ([UP, refused(502, 100)], ["ServiceErrors"]),
    "a few are refused": ([UP, *served(200, 1000), refused(503, 5)], ["ServiceOverloaded"]),
    "it is slow": ([UP, *served(200, 1000, slow=50)], ["ServiceSlow"]),
}


@pytest.fixture(scope="module")
def rules(chart):
    resources = chart.render(prometheusRule={"enabled": True}, serviceMonitor={"enabled": True})
    # The operator names a job after its Service.
    assert "shop-metrics" in [r["metadata"]["name"] for r in resources if r["kind"] == "Service"]
    return next(r["spec"] for r in resources if r["kind"] == "PrometheusRule")


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_right_alerts_fire(rules, tmp_path, case):
    inputs, alerts = CASES[case]
    firing = {
        "expr": 'count by (alertname, namespace) (ALERTS{alertstate="firing"})',
        "eval_time": "15m",
        "exp_samples": [
            {"labels": f'{{alertname="{name}",namespace="store"}}', "value": 1} for name in alerts
        ],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": [test]}))
    assert "SUCCESS" in run(["promtool", "test", "rules", "test.yaml"], tmp_path).stdout
