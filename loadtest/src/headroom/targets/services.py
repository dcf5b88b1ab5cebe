"""The three kinds of thing that get measured: an address, a local service, and a deployment."""

import contextlib
import math
import os
import time
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import psutil

from headroom.analysis.diagnosis.rules import growth
from headroom.analysis.fleet import replica
from headroom.analysis.fleet.replica import Pod
from headroom.errors import CannotRun
from headroom.options.settings import Settings
from headroom.options.units import show_count
from headroom.result import Note, Result, Service
from headroom.targets import project
from headroom.targets.kubernetes.deployment import Deployment
from headroom.targets.kubernetes.kubectl import Kubectl
from headroom.targets.target import Target, exec_commands

# `make capacity` and `make find` describe here the service that they have started.
_VARIABLE = "HEADROOM_SERVICE"


class RemoteService:
    """An address, of which nothing more is known."""

    count = 1
    """How many replicas share the load."""

    def __init__(self, settings: Settings) -> None:
        file = settings.locustfile
        self._is_project = bool(file and file.absolute().parent == Path.cwd() / "loadtest")
        self._settings = settings

    def exec_commands(self) -> dict[str, list[str]]:
        """For each replica whose inside can be seen, the command that runs a program in it."""
        settings, url = self._settings, self._settings.address or ""
        return Kubectl(settings).exec_commands_behind(url) if settings.in_cluster else {}

    def watch(self, *_: object) -> None:
        """Called often while load runs."""

    def describe(self, result: Result) -> None:
        self._describe(result)
        if result.data is None and project.has_database() and self._is_the_projects():
            result.conditions["data"] = "not known, as this run did not start the database"
        if growing := result.server and result.server.memory_growth:
            limit = replica.bytes_in(str(self._memory_limit() or ""))
            growing.limit = limit or growing.limit
            whose = "the pod's limit" if limit else "its container's or machine's limit"
            result.warnings.append(growth.memory_warning(growing, whose))

    def _is_the_projects(self) -> bool:
        return self._is_project

    def _memory_limit(self) -> str | None:
        return None

    def _describe(self, result: Result) -> None:
        host = urlsplit(result.url).netloc.rpartition("@")[2]
        name = project.name() if self._is_project else None
        result.service = Service(f"{name} at {host}" if name else host)
        commit = project.commit() if name else None
        if commit:
            result.conditions["checkout"] = f"{commit}; the address may run another commit"
        if result.sizing:
            taken = f"all that answers at {host}, however many servers of whatever size that is"
            result.sizing.arithmetic.insert(0, f'one "replica" is taken to be {taken}')


class _Started(msgspec.Struct):
    pid: int
    cpus: float
    """What it was meant to have."""
    pinned_to: int | None
    workers: int
    db_connections: int | None
    caveat: str | None


class LocalService(RemoteService):
    """The service that make started. Its memory and its use of CPU are measured."""

    def __init__(self, settings: Settings, started: _Started) -> None:
        super().__init__(settings)
        self._started, self._process = started, psutil.Process(started.pid)
        self._chart = project.chart() if settings.target else replica.Chart()
        self._memory, self._cpus_used = 0, 0.0
        self._looked, self._cpu_time = -math.inf, 0.0

    def watch(self, *_: object) -> None:
        if (now := time.monotonic()) < self._looked + 2:
            return
        memory, cpu_time = 0, 0.0
        with contextlib.suppress(psutil.Error):
            for process in (self._process, *self._process.children(recursive=True)):
                used = process.memory_full_info() if psutil.LINUX else process.memory_info()
                memory += getattr(used, "pss", used.rss)  # which counts shared pages once
                cpu_time += sum(process.cpu_times()[:2])
            self._memory = max(self._memory, memory)
            self._cpus_used = max(
                self._cpus_used, (cpu_time - self._cpu_time) / (now - self._looked)
            )
            self._looked, self._cpu_time = now, cpu_time

    def _memory_limit(self) -> str | None:
        with contextlib.suppress(CannotRun):  # the run is over, and its result comes first
            return project.chart().memory_limit
        return None

    def _describe(self, result: Result) -> None:
        started = self._started
        # A service that is not pinned takes what it likes, and its pod will need as much.
        cpus = started.pinned_to or max(math.ceil(started.cpus), math.ceil(self._cpus_used - 0.1))
        place = replica.in_words(cpus, None) if started.pinned_to else "any of this machine's CPUs"
        workers = f"{show_count(started.workers, 'worker')} on {place}"
        result.service = Service(project.name() or "service", project.commit(), replica=workers)
        if started.caveat:
            result.warnings.append(Note("not_pinned", started.caveat))
        if not result.sizing:
            return
        memory, reckoning = replica.memory_for(self._memory)
        result.sizing.arithmetic.append(reckoning)
        size = {"cpu": str(cpus), "memory": memory}
        env = {"DB_MAX_CONNECTIONS": str(started.db_connections)} if started.db_connections else {}
        if started.workers != 2 * cpus + 1:
            env["WEB_CONCURRENCY"] = str(started.workers)
        replica.complete(
            result.sizing, Pod({"requests": size, "limits": {**size}}, env, self._chart)
        )


class DeployedService(RemoteService):
    def __init__(self, target: Target) -> None:
        self.count = max(target.count, 1)
        self.service, self.pod = target.describe()
        self._target = target

    def exec_commands(self) -> dict[str, list[str]]:
        return exec_commands(self._target, self._target.replicas())

    def _is_the_projects(self) -> bool:
        return True

    def _memory_limit(self) -> str | None:
        return self.pod.resources.get("limits", {}).get("memory")

    def _describe(self, result: Result) -> None:
        result.service = self.service
        if not result.sizing:
            return
        replica.complete(result.sizing, self.pod)
        if "cpu" not in self.pod.resources.get("limits", {}):
            message = (
                "the replicas have no CPU limit, so they may have borrowed CPU that a busy node "
                "will not give them; set one, and measure again"
            )
            result.warnings.append(Note("no_cpu_limit", message))


def identify(settings: Settings) -> RemoteService:
    if described := os.environ.get(_VARIABLE):
        return LocalService(settings, msgspec.json.decode(described, type=_Started))
    if settings.deployment and settings.context:
        return DeployedService(Deployment(settings))
    return RemoteService(settings)
