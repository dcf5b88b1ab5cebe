{% if cookiecutter.__package not in ["pyyaml", "yaml"] -%}
import re
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
UNITS = {"ms": "0.001", "s": "1", "m": "60", "%": "0.01", "": "1"}


def amount(text):
    number, unit = re.fullmatch(r"\s*([\d.]*)\s*(\S*)\s*", str(text).lower()).groups()
    return Decimal(number or 0) * Decimal(UNITS.get(unit, "NaN"))


@pytest.mark.parametrize(("limit", "value"), [("p99", "p99"), ("max-errors", "maxErrors")])
def test_the_alerts_hold_the_service_to_what_the_load_test_does(limit, value):
    limits = tomllib.loads((ROOT / "loadtest/capacity.toml").read_text("utf-8-sig"))
    if (tested := limits.get(limit)) is None:
        pytest.skip(f"loadtest/capacity.toml has no {limit}")
    alerted = yaml.safe_load((ROOT / "k8s/values.yaml").read_bytes())["slo"][value]
    assert amount(tested) == amount(alerted), (
        f"{limit} is {tested} in loadtest/capacity.toml, but slo.{value} is {alerted} in "
        "k8s/values.yaml; write the same in both"
    )
{% endif -%}
