"""The sizing, as values for a chart that uses the names of `helm create`."""

from headroom.report import summary
from headroom.result import Result
from headroom.text import printable


def render(result: Result) -> str | None:
    if not (sizing := result.sizing):
        return None
    comments = [
        f"From `headroom {result.command}`. {summary.sizing_title(result)}",
        *sizing.arithmetic,
    ]
    return "".join(f"# {printable(comment)}\n" for comment in comments) + (
        f"replicaCount: {sizing.replicas}\n"
        "autoscaling:\n"
        f"  minReplicas: {sizing.replicas} # keep maxReplicas at least as high\n"
        "env:\n"
        f'  MAX_IN_FLIGHT: "{sizing.max_in_flight}"\n'
    )
