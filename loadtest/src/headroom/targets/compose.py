"""A service of a running compose project, as the target of a drill."""

import json
import re
from pathlib import Path
from typing import Any

from headroom.analysis.fleet.replica import SETTINGS, Pod, mebibytes
from headroom.errors import CannotRun
from headroom.result import Service
from headroom.targets import project, tools
from headroom.targets.target import TIME_TO_SCALE, Replica

_DEFAULT_CONNECTIONS = "20"


class Compose:
    def __init__(self, file: Path, service: str, context: str | None) -> None:
        if not file.is_file():
            raise CannotRun(f"--compose: there is no file at {file}; check the path")
        self._docker = ["docker", *([f"--context={context}"] if context else [])]
        self._compose = [*self._docker, "compose", f"--file={file}"]
        self._service = service
        running = [c for c in self._containers(service) if c["State"] == "running"]
        if not running:
            raise CannotRun(f"{service} of {file} is not running; `docker compose up --wait` first")
        engine = [*self._docker, "context", "inspect", "--format={{.Endpoints.docker.Host}}"]
        self._engine = tools.run(engine).strip()
        self._settings = _settings_hash(running[0])
        self.name = f"service {service} of {file}, on {self._engine}"
        self.count = len(running)
        self._sample = running[0]["Name"]

    def _containers(self, *service: str) -> list[Any]:
        text = tools.run([*self._compose, "ps", "--all", "--format=json", *service]).strip()
        # Compose printed an array before 2.21, and prints a line for each since.
        return list(json.loads(text) if text[:1] == "[" else map(json.loads, text.splitlines()))

    def url(self) -> str:
        published = (p for c in self._containers() for p in c["Publishers"] or [])
        ports = {p["PublishedPort"] for p in published} - {0}
        if len(ports) != 1 or not self._engine.startswith("unix:"):
            raise CannotRun(f"{self.name} has no single port on this machine; give --base-url")
        return f"http://127.0.0.1:{ports.pop()}"

    def describe(self) -> tuple[Service, Pod]:
        (found,) = json.loads(tools.run([*self._docker, "inspect", self._sample]))
        env = dict(pair.partition("=")[::2] for pair in found["Config"]["Env"] or [])
        if "DATABASE_URL" in env:
            env.setdefault("DB_MAX_CONNECTIONS", _DEFAULT_CONNECTIONS)
        cpus, memory = found["HostConfig"]["NanoCpus"], found["HostConfig"]["Memory"]
        size = {"cpu": f"{cpus // 10**6}m"} if cpus else {}
        size |= {"memory": mebibytes(memory)} if memory else {}
        resources = {"requests": size, "limits": {**size}} if size else {}
        pod = Pod(resources, {name: env[name] for name in SETTINGS if name in env}, project.chart())
        image = f"{found['Config']['Image']} ({found['Image'][:19]})"
        name = project.name() or self._service
        return Service(name, image=image, replica=f"a container of {pod.size}"), pod

    def replicas(self) -> list[Replica]:
        return [self._replica(container) for container in self._containers(self._service)]

    def _replica(self, container: Any) -> Replica:
        name, state, health = container["Name"], container["State"], container["Health"]
        problem = None
        if state == "restarting" or (state, health) == ("running", "unhealthy"):
            problem = f"does not come up; see `docker logs {name}`"
        elif _settings_hash(container) != self._settings:
            problem = "has other settings than the rest; use the variables that `up` was given"
        ready = state == "running" and health in ("", "healthy") and not problem
        return Replica(name, "Docker's host", ready, problem=problem)

    def obstacle(self) -> None:
        """`up` has failed by then, and said why."""

    def refuse_unless_able(self, scale: bool, restart: bool, kill: bool) -> None:
        """Docker has no permissions short of all."""

    def scale_command(self, count: int) -> list[str]:
        flags = ["--detach", "--no-deps", "--no-recreate", "--no-build"]
        return [*self._compose, "up", *flags, f"--scale={self._service}={count}", self._service]

    def restore(self) -> None:
        tools.run(self.scale_command(self.count), timeout=TIME_TO_SCALE)

    def kill(self, replica: Replica) -> None:
        tools.run([*self._docker, "kill", replica.name])

    def revive(self, replica: Replica) -> None:
        """No restart policy applies after `docker kill`."""
        tools.run([*self._docker, "start", replica.name])

    def exec_command(self, replica: Replica) -> list[str]:
        return [*self._docker, "exec", "--interactive", replica.name]

    def log_command(self, replica: Replica) -> list[str]:
        return [*self._docker, "logs", "--since=30s", replica.name]


def _settings_hash(container: Any) -> list[str]:
    return re.findall(r"compose\.config-hash=(\w+)", str(container.get("Labels")))
