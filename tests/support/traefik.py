"""A real ingress controller, as a pod that watches its own namespace."""

import os
import shutil

from tests.support.containers import KIND_CLUSTER, docker
from tests.support.releases import RESTRICTED, load

HOST = "shop.example.test"


def _image(folder):
    if KIND_CLUSTER:
        docker("pull", "traefik:v3")
        return load("traefik:v3")
    (folder := folder / "traefik").mkdir()
    shutil.copy(shutil.which("traefik"), folder)
    (folder / "Dockerfile").write_text(
        f'FROM {os.environ["BASE_IMAGE"]}\nCOPY traefik /\nENTRYPOINT ["/traefik"]\n'
    )
    docker("build", "--tag", "localhost/traefik:3", folder)
    return load("localhost/traefik:3")


def start_traefik(namespace, folder):
    """It answers at http://traefik and https://traefik. Gives its pod's address."""
    kinds = "services,secrets,configmaps,endpointslices,ingresses"
    namespace.kubectl("create", "role", "traefik", "--verb=get,list,watch", f"--resource={kinds}")
    account = f"--serviceaccount={namespace.name}:default"
    namespace.kubectl("create", "rolebinding", "traefik", "--role=traefik", account)
    flags = [
        "entryPoints.web.address=:8000",
        "entryPoints.secure.address=:8443",
        "entryPoints.secure.http.tls=true",
        f"providers.kubernetesIngress.namespaces={namespace.name}",
        "providers.kubernetesIngress.disableClusterScopeResources=true",
        "global.checkNewVersion=false",
    ]
    container = {
        "image": _image(folder),
        "args": [f"--{flag}" for flag in flags],
        "resources": {"requests": {"cpu": "100m"}},
        "securityContext": RESTRICTED | {"runAsUser": 10001},
    }
    pod = namespace.start_pod("traefik", container)
    namespace.kubectl("label", "pod", "traefik", "role=traefik")
    ports = [{"name": "http", "port": 80, "targetPort": 8000}]
    ports += [{"name": "https", "port": 443, "targetPort": 8443}]
    namespace.apply("Service", "traefik", spec={"selector": {"role": "traefik"}, "ports": ports})
    return pod["status"]["podIP"]
