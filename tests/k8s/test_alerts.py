"""promtool runs the rendered rules over made-up series, one sample a minute."""

import itertools
import json

import pytest

from tests.support.projects import run

OURS = 'namespace="store",job="shop-metrics"'
APP, PROXY = "http_request_duration_seconds", "proxy_errors_total"


def series(name, values, labels="", job=OURS):
    return {"series": f"{name}{{{job},{labels}}}", "values": values}


def served(status, each_minute, slow=0):
    labels = f'route="/",status="{status}"'
    buckets = {
        "0.25": each_minute - slow,
        "0.5": each_minute - slow,
        "2.5": each_minute,
        "+Inf": each_minute,
    }
    return [
        series(f"{APP}_count", f"0+{each_minute}x20", labels),
        *(series(f"{APP}_bucket", f"0+{n}x20", f'{labels},le="{le}"') for le, n in buckets.items()),
    ]


def refused(status, each_minute, job=OURS):
    return series(PROXY, f"0+{each_minute}x20", f'status="{status}"', job)


def ready(pod, value):
    return [series("up", "1x20", f'pod="{pod}"'), series("instance_ready", value, f'pod="{pod}"')]


def available(count, deployment="shop"):
    job = 'namespace="store",job="kube-state-metrics"'
    name = "kube_deployment_status_replicas_available"
    return series(name, f"{count}x20", f'deployment="{deployment}"', job)


UP = series("up", "1x20")
CASES = {
    "healthy": ([UP, *served(200, 1000, slow=5), *served(500, 5), refused(413, 500)], []),
    "idle": ([UP], []),
    "another service fails": ([UP, refused(503, 99, 'namespace="store",job="other"')], []),
    "one pod is down": ([UP, series("up", "0x20", 'pod="b"')], []),
    "all are down": ([series("up", "0x20")], ["ServiceDown"]),
    "there are no pods": ([], ["ServiceDown"]),
    "all are unready": ([*ready("a", "0x20"), *ready("b", "1x5 0x15")], ["ServiceUnready"]),
    "one is unready": ([*ready("a", "0x20"), *ready("b", "1x20"), available(1)], []),
    "one is unready beside an older runtime": ([*ready("a", "0x20"), UP], []),
    "only Kubernetes finds them unready": ([*ready("a", "1x20"), available(0)], ["ServiceUnready"]),
    "a worker is unready": ([*ready("a", "1x20"), available(0, "shop-mail")], []),
    "hang-ups hide no failure": (
        [UP, *served(200, 100), *served(499, 9000), refused(504, 5)],
        ["ServiceErrors"],
    ),
    "a deploy ends streams": ([UP, *served(200, 100), refused(444, 100)], []),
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


def assert_firing(rules, tmp_path, inputs, alerts, among="Service.*", at="15m", every="1m"):
    chosen = f'ALERTS{{alertstate="firing",alertname=~"{among}"}}'
    firing = [f'{{alertname="{name}",namespace="store"}}' for name in alerts]
    query = f"count by (alertname, namespace) ({chosen})"
    assert_result(rules, tmp_path, inputs, query, firing, at, every)


def assert_result(rules, tmp_path, inputs, query, ones, at, every):
    """The query gives a 1 for each of those sets of labels, and nothing else."""
    samples = [{"labels": labels, "value": 1} for labels in ones]
    expected = {"expr": query, "eval_time": at, "exp_samples": samples}
    test = {"interval": every, "input_series": inputs, "promql_expr_test": [expected]}
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    suite = {"rule_files": ["rules.yaml"], "evaluation_interval": every, "tests": [test]}
    (tmp_path / "test.yaml").write_text(json.dumps(suite))
    assert "SUCCESS" in run(["promtool", "test", "rules", "test.yaml"], tmp_path).stdout


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_right_alerts_fire(rules, tmp_path, case):
    assert_firing(rules, tmp_path, *CASES[case])


def history(*spells, failing="app", bucket="0.25", pod="a"):
    """Each spell is hours, and the shares that fail and that are slow. A sample every 2 minutes."""
    steps = [(fail, slow) for hours, fail, slow in spells for _ in range(round(hours * 30))]

    def counter(name, labels, share):
        totals = itertools.accumulate((round(10000 * share(*step)) for step in steps), initial=0)
        return series(name, " ".join(map(str, totals)), f'pod="{pod}",{labels}')

    failures = PROXY if failing == "nginx" else f"{APP}_count"
    return [
        counter(f"{APP}_count", 'route="/",status="200"', lambda fail, _: 1 - fail),
        counter(f"{APP}_bucket", f'route="/",status="200",le="{bucket}"', lambda f, s: 1 - f - s),
        counter(failures, 'status="503"', lambda fail, _: fail),
    ]


# The objective is 0.1% and 1%.
BURNS = {
    "just within": (history((8, 0.0009, 0.009)), []),
    "an outage": (history((7.8, 0, 0), (0.2, 0.2, 0), failing="nginx"), ["ErrorBudgetBurnsFast"]),
    "a blip": (history((7.9, 0, 0), (0.1, 0.05, 0)), []),
    "an outage that has ended": (history((7.1, 0, 0), (0.2, 0.2, 0), (0.7, 0, 0)), []),
    "seven times for hours": (
        history((8, 0, 0.07)),
        ["LatencyBudgetBurnsFast", "LatencyBudgetBurnsSlowly"],
    ),
    "twice for long": (
        history((8, 0.002, 0.02)),
        ["ErrorBudgetBurnsSlowly", "LatencyBudgetBurnsSlowly"],
    ),
    "old pods lack the bucket": (history((8, 0, 0)) + history((8, 0, 0), bucket="9", pod="b"), []),
}


@pytest.mark.parametrize("case", BURNS)
def test_a_budget_alert_follows_the_burn_rate(rules, tmp_path, case):
    assert_firing(rules, tmp_path, *BURNS[case], among=".*Budget.*", at="8h", every="2m")


# Each is a series of failures, beside 100,000 requests that succeed within the same hour.
FAILURES = {
    "all before the first sample": ("_x150 25000x29", 25000),
    "on a pod that has gone": ("_x150 25000x9 stale", 25000),
    "in a single sample": ("_x150 25000 stale", 25000),
    "some more later": ("_x150 1x9 25000x19", 25000),
    "before the window": ("_x60 25000x119", 0),
    "before a gap in the scrapes": ("25000x99 stale _x49 25000x29", 0),
}


@pytest.mark.parametrize("case", FAILURES)
def test_the_budget_counts_what_a_new_series_began_with(rules, tmp_path, case):
    values, failed = FAILURES[case]
    inputs = [
        series(f"{APP}_count", "7x140 100007x39", 'route="/",status="200"'),
        series(f"{APP}_count", values, 'route="/",status="500"'),
    ]
    burn_rate = failed / (failed + 100_000) / 0.001
    near = f"count(abs(service:error_budget:burn_rate1h - {burn_rate}) < 5)"
    assert_result(rules, tmp_path, inputs, near, ["{}"], "179m", "1m")


@pytest.mark.parametrize("bucket", ["2", "2.0"])
def test_a_whole_number_of_seconds_finds_its_bucket_in_either_spelling(chart, tmp_path, bucket):
    values = {"prometheusRule": {"enabled": True}, "slo": {"p99": "2000ms"}}
    rules, slow = chart.one("PrometheusRule", **values)["spec"], history((1, 0, 1), bucket=bucket)
    assert_firing(rules, tmp_path, slow, ["LatencyBudgetBurnsFast"], ".*Budget.*", every="2m")


ODD_ROUTE = "/a.b/{id}/<int:n>/^(?P<x>\\d+)$job[[job]]\"} or %s # {{ é }}\n'`"


def slow_and_failing(route):
    labels = f"route={json.dumps(route, ensure_ascii=False)},status="
    return [
        series(f"{APP}_count", "0+500x60", f'{labels}"200"'),
        series(f"{APP}_count", "0+500x60", f'{labels}"500"'),
        series(f"{APP}_bucket", "0x60", f'{labels}"200",le="0.25"'),
        series(f"{APP}_bucket", "0+500x60", f'{labels}"200",le="2.5"'),
        series(f"{APP}_bucket", "0+500x60", f'{labels}"200",le="+Inf"'),
    ]


OBJECTIVE_ALERTS = ["ErrorBudgetBurnsFast", "LatencyBudgetBurnsFast", "ServiceSlow"]
EXCLUSIONS = {
    "both are listed": ([*slow_and_failing(ODD_ROUTE), *slow_and_failing("/a.b")], []),
    "a route is no pattern": (slow_and_failing("/aXb"), OBJECTIVE_ALERTS),
    "nginx's errors have no route": ([refused(504, 500)], ["ErrorBudgetBurnsFast"]),
}


@pytest.mark.parametrize("case", EXCLUSIONS)
def test_the_objective_leaves_out_exactly_the_listed_routes(chart, tmp_path, case):
    on, slo = {"enabled": True}, {"excludeRoutes": [ODD_ROUTE, "/a.b"]}
    rules = chart.one("PrometheusRule", prometheusRule=on, slo=slo)["spec"]
    inputs, alerts = EXCLUSIONS[case]
    inputs = [UP, *served(200, 1000), *inputs]
    assert_firing(rules, tmp_path, inputs, [*alerts, "ServiceErrors"], among=".*")

    (text,) = chart.one("ConfigMap", grafanaDashboard=on, slo=slo)["data"].values()
    dashboard = json.loads(text)
    panels = {each["title"]: each["targets"][0]["expr"] for each in dashboard["panels"]}
    for budget in ("Error", "Latency"):
        query = panels[f"{budget} budget left"]
        for each in dashboard["templating"]["list"]:
            for spelling in (f"${each['name']}", f"[[{each['name']}]]"):
                query = query.replace(spelling, str(each["query"]))
        is_spent = f"{budget}BudgetBurnsFast" in alerts
        query = f"count(({query}) {'< 0' if is_spent else '== 1'})"
        assert_result(rules, tmp_path, inputs, query, ["{}"], "15m", "1m")


@pytest.mark.parametrize("routes", [[""], "/a", [1]])
def test_routes_to_leave_out_are_a_list_of_names(chart, routes):
    assert "excludeRoutes" in chart.refusal(slo={"excludeRoutes": routes})
