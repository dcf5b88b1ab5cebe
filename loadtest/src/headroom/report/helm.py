"""The sizing, as values for a chart that uses the names of `helm create`."""

from typing import Any

import yaml

from headroom.report.content import summary
from headroom.result import Result
from headroom.wire.text import printable


def render(result: Result) -> str | None:
    if not (sizing := result.sizing):
        return None
    covers = result.conditions.get("covers")
    comments = [
        f"From `headroom {result.command}`. {summary.sizing_title(sizing)}",
        *filter(None, [summary.service(result), covers and f"The load covers {covers}"]),
        *sizing.arithmetic,
    ]
    values: dict[str, Any] = {"replicaCount": sizing.replicas, **sizing.values}
    values["autoscaling"] = {"minReplicas": sizing.replicas, **values.get("autoscaling", {})}
    if sizing.sets_max_in_flight:
        values["env"] = {"MAX_IN_FLIGHT": str(sizing.max_in_flight), **values.get("env", {})}
    text = "".join(f"# {printable(comment)}\n" for comment in comments)
    text += yaml.safe_dump(values, sort_keys=False)
    if sizing.db_limit_needed:
        text += "# The chart refuses these values until you raise the database's limit and set:\n"
        text += f"# database: {{maxConnections: {sizing.db_limit_needed}}}\n"
    return text
