"""A Kubernetes Deployment, as the target of a drill."""

import dataclasses
import json
from typing import Any

from headroom.analysis.fleet.replica import SETTINGS, Pod
from headroom.errors import CannotRun
from headroom.options.settings import Settings
from headroom.result import Service
from headroom.targets import project, tools
from headroom.targets.kubernetes.kubectl import Kubectl, as_replica, condition
from headroom.targets.target import Replica

_MANAGER = "headroom"
# The chart notes its database.maxConnections here.
_CONNECTION_LIMIT = "headroom/database-max-connections"
_OTHER_CONNECTIONS = "headroom/database-other-connections"  # of its workers and CronJobs
_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


class Deployment:
    def __init__(self, settings: Settings) -> None:
        self._kubectl = Kubectl(settings)
        if not settings.deployment:
            raise CannotRun("name the Deployment to act on with --deployment")
        self._id = settings.deployment
        self._in_cluster = settings.in_cluster
        self._as_found = self._kubectl.get("deployment", self._id)
        spec = self._as_found["spec"]
        self._template = spec["template"]
        self._selector = _selector(spec["selector"])
        self.name = f"deployment {self._id} in {self._kubectl.place}"
        self.count: int = spec["replicas"]
        self._container = self._template["spec"]["containers"][0]
        self.image: str = self._container["image"]

    def url(self) -> str:
        if not self._in_cluster:
            raise CannotRun(
                "add --in-cluster 1 to send the load from a pod, or give a URL that reaches every "
                "replica; a port-forward reaches only one"
            )
        labels = self._template["metadata"]["labels"].items()
        services = {
            service["metadata"]["name"]: service["spec"]
            for service in self._kubectl.get("services")["items"]
            if service["spec"].get("selector") and service["spec"]["selector"].items() <= labels
        }
        name = next(iter(services)) if len(services) == 1 else self._id
        ports = services.get(name, {}).get("ports", [])
        if len(ports) != 1:
            raise CannotRun(f"{self.name} has no single Service and port; give --base-url")
        scheme = "https" if ports[0].get("name") == "https" else "http"
        return f"{scheme}://{name}.{self._kubectl.namespace}.svc:{ports[0]['port']}"

    def describe(self) -> tuple[Service, Pod]:
        env = {e["name"]: e["value"] for e in self._container.get("env", []) if "value" in e}
        chart, notes = project.chart(), self._as_found["metadata"].get("annotations", {})
        chart = dataclasses.replace(
            chart,
            connection_limit=int(notes.get(_CONNECTION_LIMIT, chart.connection_limit)),
            other_connections=int(notes.get(_OTHER_CONNECTIONS, 0)),
            surge=self._as_found["spec"]["strategy"].get("rollingUpdate", {}).get("maxSurge", 0),
        )
        settings = {name: env[name] for name in SETTINGS if name in env}
        pod = Pod(self._container.get("resources", {}), settings, chart)
        return Service(self._id, image=self.image, replica=f"a pod of {pod.size}"), pod

    def replicas(self) -> list[Replica]:
        pods = self._kubectl.get("pods", f"--selector={self._selector}")["items"]
        return [as_replica(pod) for pod in pods if self._is_replica(pod)]

    def _is_replica(self, pod: Any) -> bool:
        """Evicted pods linger, and another Deployment's may have the same labels."""
        ours = f"{self._id}-{pod['metadata']['labels'].get('pod-template-hash')}"
        owners = [owner["name"] for owner in pod["metadata"].get("ownerReferences", [])]
        return ours in owners and pod["status"]["phase"] not in ("Failed", "Succeeded")

    def obstacle(self) -> str | None:
        failure = condition(self._kubectl.get("deployment", self._id), "ReplicaFailure")
        return f"a pod cannot be created ({failure['message']})" if failure else None

    def autoscaler(self) -> Any:
        for hpa in self._kubectl.get("horizontalpodautoscalers.v2.autoscaling")["items"]:
            aim = hpa["spec"]["scaleTargetRef"]
            if (aim["kind"], aim["name"]) == ("Deployment", self._id):
                return hpa
        return None

    def refuse_unless_able(self, scale: bool, restart: bool, kill: bool) -> None:
        if scale and (hpa := self.autoscaler()):
            raise CannotRun(
                f"the autoscaler {hpa['metadata']['name']} owns the replica count of {self.name}, "
                "and would undo each change; deploy with autoscaling off for this drill, "
                "or run `headroom drill autoscale`"
            )
        to_change = ["patch deployments"] if scale or restart else []
        to_kill = ["create pods/exec", "delete pods"] if kill else []
        self._kubectl.require(*to_change, *to_kill)

    def scale_command(self, count: int) -> list[str]:
        patch = json.dumps({"spec": {"replicas": count}})
        words = ["patch", "deployment", self._id, f"--field-manager={_MANAGER}", "-p", patch]
        return [*self._kubectl.command, *words]

    def image_command(self, image: str) -> list[str]:
        change = f"{self._container['name']}={image}"
        words = ["set", "image", f"deployment/{self._id}", change, f"--field-manager={_MANAGER}"]
        return [*self._kubectl.command, *words]

    def restore(self) -> None:
        tools.run(self.scale_command(self.count))
        self._disown()

    def restore_image(self) -> None:
        tools.run(self.image_command(self.image))
        self._disown()

    def _disown(self) -> None:
        """While we own a field, a server-side apply of another value is refused as a conflict."""
        found = self._kubectl.get("deployment", self._id, "--show-managed-fields")["metadata"]
        for index, entry in enumerate(found.get("managedFields", [])):
            if entry["manager"] == _MANAGER:
                path = f"/metadata/managedFields/{index}"
                test = {"op": "test", "path": f"{path}/manager", "value": _MANAGER}
                patch = json.dumps([test, {"op": "remove", "path": path}])
                self._kubectl.run("patch", "deployment", self._id, "--type=json", "-p", patch)

    def restart(self) -> None:
        self._kubectl.run("rollout", "restart", f"deployment/{self._id}")

    def kill(self, replica: Replica) -> None:
        """Even a forced delete sends SIGTERM first, and the pod would drain."""
        pod = self._kubectl.get("pod", replica.name)
        if pod["spec"].get("hostPID"):
            raise CannotRun(f"{replica.name} has hostPID, so a kill would reach its whole node")
        done = tools.attempt([*self.exec_command(replica), "sh", "-c", "kill -9 -1"])
        if done.returncode not in (0, 137):  # the shell may go down with the container
            raise tools.complaint(done)
        self._kubectl.run("delete", "pod", replica.name, "--now", "--wait=false")

    def revive(self, replica: Replica) -> None:
        """The Deployment replaces it."""

    def exec_command(self, replica: Replica) -> list[str]:
        return self._kubectl.exec_command(replica.name)

    def log_command(self, replica: Replica) -> list[str]:
        return [*self._kubectl.command, "logs", "--since=30s", replica.name]


def with_address(settings: Settings) -> Settings:
    """Lets --deployment stand in for a URL, for load that comes from inside the cluster."""
    if settings.in_cluster and settings.deployment and not settings.address:
        return dataclasses.replace(settings, base_url=Deployment(settings).url())
    return settings


def _selector(selector: Any) -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", []):
        values = ",".join(term.get("values", []))
        terms.append(_OPERATORS[term["operator"]].format(term["key"], values))
    return ",".join(terms)
