"""Locust's master and workers as the pods of one Job. `kubectl attach` is the channel to each."""

import json
import math
import secrets
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from headroom.errors import CannotRun
from headroom.load import bundle
from headroom.load.processes import Process, Processes
from headroom.options.settings import Settings
from headroom.report.progress import Progress
from headroom.targets.kubernetes.kubectl import Kubectl, as_replica
from headroom.targets.target import Replica, ReplicaWatch
from headroom.wire.messages import Boot, Bundle, Heartbeat, Message

PERMISSIONS = ("create jobs", "patch jobs", "delete jobs", "list pods", "create pods/attach")
# A pod that hears nothing for this long ends, as when the user's laptop has gone to sleep.
_LEASE = 30
_PORT = 5557


class _Pod(Process):
    def __init__(self, kubectl: Kubectl, name: str, master: str, locustfile: str | None) -> None:
        self._command = [*kubectl.command, "attach", "--stdin", "--quiet", "-c=load", name]
        self._name, self._master, self._locustfile = name, master, locustfile
        self._sending = threading.Lock()
        super().__init__()

    def _launch(self, theirs: socket.socket) -> subprocess.Popen[bytes]:
        ends = theirs.fileno()
        return subprocess.Popen(self._command, stdin=ends, stdout=ends, start_new_session=True)

    def loss(self, status: int) -> str | None:
        return f"the load pod {self._name} ended or was cut off" if self.has_spoken else None

    def send(self, message: Message) -> None:
        if isinstance(message, Boot):
            there = {"locustfile": self._locustfile, "master": (self._master, _PORT)}
            message = msgspec.structs.replace(message, **there)
        with self._sending:
            super().send(message)


class _Pods(Processes):
    def __init__(self, kubectl: Kubectl, pods: list[Any], files: Bundle, entry: str | None) -> None:
        super().__init__()
        self._done = threading.Event()
        master = pods[0]["status"]["podIP"]
        master = f"[{master}]" if ":" in master else master
        self._idle = [_Pod(kubectl, pod["metadata"]["name"], master, entry) for pod in pods]
        for pod in self._idle:
            self.adopt(pod).send(files)
            threading.Thread(target=self._send_heartbeats, args=[pod], daemon=True).start()

    def start(self) -> Process:
        """The first is the master."""
        return self._idle.pop(0)

    def _send_heartbeats(self, pod: _Pod) -> None:
        while not self._done.wait(_LEASE / 10):
            pod.send(Heartbeat())

    def __exit__(self, *_: object) -> None:
        self._done.set()
        super().__exit__()


def count(settings: Settings) -> int:
    """One worker needs no master."""
    return settings.in_cluster + (settings.in_cluster > 1)


def refuse_unless_able(settings: Settings) -> Kubectl:
    kubectl = Kubectl(settings)
    if not settings.image:
        raise CannotRun(
            "--in-cluster needs --image: build loadtest/Dockerfile, "
            "and push it where the cluster can pull it"
        )
    kubectl.require(*PERMISSIONS)
    return kubectl


@contextmanager
def start(settings: Settings, progress: Progress) -> Iterator[Processes]:
    kubectl = refuse_unless_able(settings)
    files, entry = bundle.pack(settings.locustfile)
    name, pods = f"headroom-{secrets.token_hex(3)}", list[Any]()
    neighbour = kubectl.get("deployment", settings.deployment) if settings.deployment else None

    def look() -> list[Replica]:
        pods[:] = kubectl.get("pods", f"--selector=job-name={name}")["items"]
        smaller = f"lower --pod-cpu, which is {settings.pod_cpu}, or --in-cluster"
        return [as_replica(pod, smaller) for pod in pods]

    def obstacle() -> str | None:
        fields = f"--field-selector=involvedObject.name={name},type=Warning"
        events = kubectl.get("events", fields)["items"]
        return f"job {name} has no pods ({events[-1]['message']})" if events else None

    progress.say(f"starting the load's pods: job {name} in {kubectl.place}")
    try:
        kubectl.run("create", "-f=-", stdin=json.dumps(_job(name, settings, neighbour)))
        ReplicaWatch(settings.patience, progress.say).until_ready(look, obstacle, count(settings))
        with _Pods(kubectl, pods, files, entry) as processes:
            # From here on the lease ends them.
            kubectl.run("patch", "job", name, "-p", '{"spec": {"activeDeadlineSeconds": null}}')
            yield processes
    finally:
        try:
            kubectl.run("delete", "job", name, "--ignore-not-found", "--cascade=foreground")
        except CannotRun as error:
            progress.say(f"job {name} was not removed, and will end by itself: {error}")


def _job(name: str, settings: Settings, neighbour: Any) -> dict[str, Any]:
    """It meets the "restricted" Pod Security Standard, and may go where the service's pods may."""
    deadline = math.ceil(settings.patience) + _LEASE
    labels = {"app.kubernetes.io/name": "headroom", "app.kubernetes.io/component": "load"}
    container = {
        "name": "load",
        "image": settings.image,
        "command": ["python", "-m", "headroom.pod", str(deadline), str(_LEASE)],
        "stdin": True,
        "stdinOnce": True,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        # No CPU limit: a throttled generator sends late.
        "resources": {
            "requests": {"cpu": settings.pod_cpu, "memory": "256Mi"},
            "limits": {"memory": "1Gi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    security = {
        "runAsNonRoot": True,
        "runAsUser": 10001,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": security,
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    if neighbour:
        theirs = neighbour["spec"]["template"]["spec"]
        pod |= {key: theirs.get(key) for key in ("imagePullSecrets", "nodeSelector", "tolerations")}
        if "runAsUser" not in theirs.get("securityContext", {}):  # OpenShift chooses one itself
            del security["runAsUser"]
        term = {
            "labelSelector": neighbour["spec"]["selector"],
            "topologyKey": "kubernetes.io/hostname",
        }
        apart = [{"weight": 100, "podAffinityTerm": term}]
        pod["affinity"] = {
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}
        }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "parallelism": count(settings),
            "backoffLimit": 0,
            # These two remove it if the command is killed.
            "activeDeadlineSeconds": deadline,
            "ttlSecondsAfterFinished": 5,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
