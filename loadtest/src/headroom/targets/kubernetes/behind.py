"""Finds the pods behind an address inside the cluster."""

import contextlib
from urllib.parse import urlsplit

from headroom.errors import CannotRun
from headroom.options.settings import Settings
from headroom.targets.kubernetes.kubectl import Kubectl, as_replica


def pods_behind(settings: Settings) -> dict[str, list[str]]:
    """The command that runs a program in each. Empty unless it is a Service of this namespace."""
    kubectl = Kubectl(settings)
    name, _, domain = (urlsplit(settings.address or "").hostname or "").partition(".")
    if not name[:1].isalpha() or domain.partition(".svc")[0] not in ("", kubectl.namespace):
        return {}
    with contextlib.suppress(CannotRun):
        if labels := kubectl.get("service", name)["spec"].get("selector"):
            selector = ",".join(f"{key}={value}" for key, value in labels.items())
            pods = map(as_replica, kubectl.get("pods", f"--selector={selector}")["items"])
            return {pod.name: kubectl.exec_command(pod.name) for pod in pods if pod.ready}
    return {}
