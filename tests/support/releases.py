"""Install the chart on the cluster that scripts/test-cluster.sh provides."""

import json
import os
from functools import cache

from tests.support.containers import KIND_CLUSTER, SCRIPTS, output, unique
from tests.support.projects import run
from tests.support.serving import wait_for

CONTEXT = os.environ.get("TEST_CONTEXT")
# A prefix for a command that must reach Service addresses. With kind, only a pod can.
BESIDE_PODS = None if KIND_CLUSTER else [SCRIPTS / "cluster.sh", "run"]
# The chart's own request would leave room for only four pods on two cores.
SMALL = {"resources": {"requests": {"cpu": "50m"}}}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def eventually(condition, what, timeout=180):
    """Like wait_for, at a pace that suits a condition that starts a process."""
    return wait_for(condition, timeout, what, every=1)


@cache
def load(image):
    """Copy an image from Docker to the cluster's nodes."""
    if KIND_CLUSTER:
        output("kind", "load", "docker-image", "--name", KIND_CLUSTER, image)
    else:
        output(SCRIPTS / "cluster.sh", "load", image)
    return image


def is_ready(pod):
    conditions = {c["type"]: c["status"] for c in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def names(items):
    return {item["metadata"]["name"] for item in items}


class Namespace:
    """A new one, which admits only pods that meet a Pod Security Standard."""

    def __init__(self, standard="restricted"):
        self.name, self.standard = unique("test"), standard

    def __enter__(self):
        labels = {"pod-security.kubernetes.io/enforce": self.standard}
        self.apply("Namespace", self.name, labels)
        eventually(lambda: self.get("serviceaccounts"), "the default account")
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "namespace", self.name, "--wait=false")

    @property
    def kubectl_command(self):
        return ["kubectl", "--context", CONTEXT, "--namespace", self.name]

    def kubectl(self, *arguments, stdin=""):
        return output(*self.kubectl_command, *arguments, stdin=stdin)

    def helm(self, *arguments):
        return output("helm", "--kube-context", CONTEXT, "--namespace", self.name, *arguments)

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", *arguments, "--output=json"))
        return found.get("items", found)

    def apply(self, kind, name, labels=None, **fields):
        metadata = {"name": name, "labels": labels or {}}
        resource = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(resource))

    def start_pod(self, name, container, **spec):
        spec |= {"containers": [{"name": name, **container}], "terminationGracePeriodSeconds": 1}
        self.apply("Pod", name, spec=spec)
        return eventually(lambda: is_ready(pod := self.get("pod", name)) and pod, f"pod {name}")

    def start_client(self, image):
        """A pod to send requests from. Gives the prefix for a command that runs in it."""
        container = {"image": image, "command": ["sleep", "3600"], "securityContext": RESTRICTED}
        self.start_pod("client", container)
        # Over a WebSocket, kubectl gives up when its input has been silent for some minutes.
        kubectl = ["env", "KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false", *self.kubectl_command]
        return [*kubectl, "exec", "--stdin", "client", "--"]

    def diagnosis(self):
        commands = [
            ["get", "pods", "--output=wide"],
            ["get", "events", "--field-selector=type=Warning"],
            ["logs", "--prefix", "--tail=15", "--selector=app.kubernetes.io/instance"],
        ]
        return "\n".join(run([*self.kubectl_command, *c], ".", False).stdout for c in commands)


class Postgres:
    """A server in a namespace that allows it, such as Namespace("baseline")."""

    def __init__(self, namespace, image):
        settings = {"POSTGRES_USER": "app", "POSTGRES_PASSWORD": "test"}
        ready = {"exec": {"command": ["pg_isready", "-Uapp", "-h127.0.0.1"]}, "timeoutSeconds": 10}
        container = {
            "image": image,
            "env": [{"name": name, "value": value} for name, value in settings.items()],
            # With no request, busy neighbours starve it until connections time out.
            "resources": {"requests": {"cpu": "250m"}},
            "startupProbe": ready | {"periodSeconds": 1, "failureThreshold": 180},
        }
        pod = namespace.start_pod("postgres", container)
        self.namespace, self.url = namespace, f"postgresql://app:test@{pod['status']['podIP']}/app"
        self.url += "?connect_timeout=20"

    def query(self, sql):
        return self.namespace.kubectl("exec", "postgres", "--", "psql", "-Uapp", "-Atc", sql)


class Release:
    """The release "shop" of a generated project. Its Deployment and Service have that name too."""

    def __init__(self, namespace, project, image, values_file):
        self.namespace, self.project, self.image = namespace, project, image
        self.values_file = values_file
        self.url = f"http://shop.{namespace.name}"

    def make(self, target, *arguments, image=None, check=True, **values):
        self.values_file.write_text(json.dumps(SMALL | values, ensure_ascii=False))
        repository, tag = (image or self.image).split(":")
        command = ["make", target, f"IMAGE={repository}", f"TAG={tag}", *arguments]
        command += [f"NAMESPACE={self.namespace.name}", f"VALUES={self.values_file}"]
        return run([*command, "--no-print-directory"], self.project, check)

    def deploy(self, *arguments, **options):
        """`make deploy`. Keywords other than `image` and `check` are the chart's values."""
        return self.make("deploy", f"CONTEXT={CONTEXT}", *arguments, **options)

    def pods(self):
        return self.namespace.get("pods", "--selector=app.kubernetes.io/component=server")

    def settled(self, count):
        """The pods, once that many are ready and every other has gone."""

        def pods():
            return len(found := self.pods()) == count and all(map(is_ready, found)) and found

        return eventually(pods, f"{count} ready pods and no others")

    def address(self):
        """For a command that starts with BESIDE_PODS."""
        return f"http://{self.namespace.get('service', 'shop')['spec']['clusterIP']}"
