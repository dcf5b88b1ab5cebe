"""kubectl, bound to the context that the user named."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from headroom.errors import CannotRun
from headroom.options.settings import Settings
from headroom.targets import tools
from headroom.targets.target import Replica

# Reasons for which a container waits that will not pass by themselves.
_STUCK = ("Err", "BackOff", "Invalid")


class Kubectl:
    def __init__(self, settings: Settings) -> None:
        if not settings.context:
            raise CannotRun(
                "name the cluster with --context; kubectl's current one is never assumed "
                "(`kubectl config get-contexts` lists them)"
            )
        self.command = ["kubectl", f"--context={settings.context}"]
        own = self.run("config", "view", "--minify", "-o=jsonpath={..namespace}")
        self.namespace = settings.namespace or own or "default"
        self.command.append(f"--namespace={self.namespace}")
        self.place = f"namespace {self.namespace} of context {settings.context}"

    def run(self, *words: str, stdin: str = "") -> str:
        return tools.run([*self.command, *words], stdin)

    def get(self, *words: str) -> Any:
        command = [*self.command, "get", *words, "-o=json", "--request-timeout=10s"]
        first = tools.attempt(command)
        # One hiccup of the API server should not end a long drill.
        return json.loads(tools.run(command) if first.returncode else first.stdout)

    def exec_command(self, pod: str) -> list[str]:
        return [*self.command, "exec", "--stdin", "--quiet", pod, "--"]

    def exec_commands_behind(self, url: str) -> dict[str, list[str]]:
        """For each ready pod behind the address, if that is a Service of this namespace."""
        name, _, domain = (urlsplit(url).hostname or "").partition(".")
        if not name[:1].isalpha() or domain.partition(".svc")[0] not in ("", self.namespace):
            return {}
        with contextlib.suppress(CannotRun):
            if labels := self.get("service", name)["spec"].get("selector"):
                selector = ",".join(f"{key}={value}" for key, value in labels.items())
                pods = map(as_replica, self.get("pods", f"--selector={selector}")["items"])
                return {pod.name: self.exec_command(pod.name) for pod in pods if pod.ready}
        return {}

    def require(self, *permissions: str) -> None:
        """Each is like "create pods/exec". Asked first, so that nothing stops halfway."""
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(self._may, permissions))
        if missing := [name for name, may in zip(permissions, answers, strict=True) if not may]:
            raise CannotRun(
                f"you lack permission to {', '.join(missing)} in {self.place}; "
                "the built-in `edit` role has all that is needed"
            )

    def _may(self, permission: str) -> bool:
        verb, resource = permission.split()
        resource, _, part = resource.partition("/")
        asked = [*self.command, "auth", "can-i", verb, resource, f"--subresource={part}"]
        done = tools.attempt(asked)
        if not done.stdout.startswith(("yes", "no")):
            raise tools.complaint(done)
        return done.stdout.startswith("yes")


def condition(resource: Any, kind: str) -> dict[str, str]:
    conditions = resource.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def as_replica(pod: Any, smaller: str = "ask for fewer pods or less CPU") -> Replica:
    leaving = "deletionTimestamp" in pod["metadata"]
    ready = condition(pod, "Ready").get("status") == "True" and not leaving
    problem = None if leaving else _problem(pod, smaller)
    return Replica(pod["metadata"]["name"], pod["spec"].get("nodeName", ""), ready, problem)


def _problem(pod: Any, smaller: str) -> str | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        why = scheduled.get("message", "").partition(". ")[0].rstrip(".")
        return f"cannot be scheduled ({why}); {smaller}, or add a node"
    for container in pod["status"].get("containerStatuses", []):
        state = container["state"].get("waiting") or container["state"].get("terminated") or {}
        if any(word in state.get("reason", "") for word in _STUCK):
            why = state.get("message") or container["image"]
            return f"cannot start ({state['reason']}: {why.strip()[-300:]})"
    return None
