"""What the files of the project in the working folder say of the service."""

import contextlib
import subprocess
import tomllib
from pathlib import Path
from typing import Any

import yaml

from headroom.analysis.fleet.replica import Chart
from headroom.errors import CannotRun

_VALUES = Path("k8s/values.yaml")


def name() -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return str(tomllib.loads(Path("pyproject.toml").read_text("utf-8-sig"))["project"]["name"])
    return None


def has_database() -> bool:
    return Path("make/database.mk").exists()


def commit() -> str | None:
    """As `make image` would tag it."""
    with contextlib.suppress(OSError):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    return None


def chart() -> Chart:
    """With no chart there is nothing to refuse a fleet, and so no limit."""
    if not _VALUES.is_file():
        return Chart(connection_limit=0)
    try:
        values = yaml.safe_load(_VALUES.read_bytes())
        autoscaling = values.get("autoscaling") or {}
        return Chart(
            int((values.get("database") or {}).get("maxConnections") or 0),
            values.get("maxSurge", Chart.surge),
            autoscaling.get("maxReplicas"),
            bool(autoscaling.get("enabled")),
            _other_connections(values),
            ((values.get("resources") or {}).get("limits") or {}).get("memory"),
        )
    except (OSError, yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        raise CannotRun(f"cannot read the chart's values in {_VALUES}: {error}") from None


def _other_connections(values: Any) -> int:
    """As the chart counts those of its workers and CronJobs."""

    def connections(owner: Any, default: int) -> int:
        return int((owner.get("env") or {}).get("DB_MAX_CONNECTIONS") or default)

    usual = min(connections(values, 5), 5)
    tasks = [task for kind in ("workers", "cronJobs") for task in (values.get(kind) or {}).values()]
    return sum(task.get("replicaCount", 1) * connections(task, usual) for task in tasks)
