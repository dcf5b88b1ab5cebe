"""The tables of docs/deployment.md say what the chart does."""

import re

import yaml

from tests.support.tables import table


def values_of(chart):
    return yaml.safe_load((chart.path / "values.yaml").read_text())


def test_the_sizes_are_the_charts_defaults(each_chart):
    values = values_of(each_chart)
    requests, limits = values["resources"]["requests"], values["resources"]["limits"]
    assert table("deployment.md", "value | default") == {
        "replicaCount": str(values["replicaCount"]),
        "resources.requests.cpu": requests["cpu"],
        "resources.limits.cpu": limits.get("cpu", "none"),
        "resources.requests.memory": "in values.yaml",
        "resources.limits.memory": "twice the request",
        "autoscaling": "on" if values["autoscaling"]["enabled"] else "off",
    }
    assert limits["memory"] == f"{2 * int(requests['memory'].removesuffix('Mi'))}Mi"


def test_the_options_are_the_sections_that_are_off(each_chart):
    sections = {name: s for name, s in values_of(each_chart).items() if isinstance(s, dict)}
    off = {name for name, section in sections.items() if section.get("enabled") is False}
    assert {"autoscaling", *table("deployment.md", "value | adds")} == off


def test_the_alerts_are_listed_with_their_limits_and_waits(chart):
    groups = chart.one("PrometheusRule", prometheusRule={"enabled": True})["spec"]["groups"]
    listed = table("deployment.md", "alert")
    waits = {name: re.search(r"(\d+) minutes", text)[1] + "m" for name, text in listed.items()}
    assert waits == {
        rule["alert"]: rule["for"] for g in groups for rule in g["rules"] if "alert" in rule
    }
    limits = values_of(chart)["prometheusRule"]
    assert f"Over {limits['maxErrorRatio']:.0%} " in listed["ServiceErrors"]
    assert f"over {limits['maxP99Seconds']} s " in listed["ServiceSlow"]
