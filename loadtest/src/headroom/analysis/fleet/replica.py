"""One replica's size, and what a fleet of them needs."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from headroom.options.units import show_count
from headroom.result import Sizing

_MIB = 2**20
# Real traffic has larger requests than a load test, and memory creeps up over days.
_SPARE_MEMORY = 1.5
_LEAST_MEMORY_MIB = 256
_ROOM_TO_SCALE = 1.5
# The settings that a replica's capacity depends on, besides its size.
SETTINGS = ("WEB_CONCURRENCY", "DB_MAX_CONNECTIONS")


@dataclass(frozen=True)
class Chart:
    """The values that decide whether the chart takes a fleet. The defaults are the chart's."""

    connection_limit: int = 97
    surge: int | str = "25%"
    most_replicas: int | None = None
    autoscaling: bool = False
    other_connections: int = 0
    memory_limit: str | None = None

    def connections_needed(self, replicas: int, each: int) -> int:
        """A rolling update starts new pods before it stops old ones."""
        if self.autoscaling:
            replicas = max(with_room_to_scale(replicas), self.most_replicas or 0)
        surge = self.surge
        if isinstance(surge, str):
            surge = math.ceil(replicas * float(surge.removesuffix("%")) / 100)
        return (replicas + surge) * each + self.other_connections


@dataclass(frozen=True)
class Pod:
    resources: dict[str, dict[str, str]]
    """As Kubernetes writes them."""
    env: dict[str, str] = field(default_factory=dict)
    chart: Chart = Chart()

    def _amount(self, name: str) -> str | None:
        limit, request = (self.resources.get(kind, {}).get(name) for kind in ("limits", "requests"))
        return limit or request

    @property
    def cpus(self) -> float | None:
        if not (cpu := self._amount("cpu")):
            return None
        return float(cpu[:-1]) / 1000 if cpu.endswith("m") else float(cpu)

    @property
    def memory(self) -> str | None:
        return self._amount("memory")

    @property
    def size(self) -> str:
        return in_words(self.cpus, self.memory) or "no set size"

    @property
    def connections(self) -> int | None:
        text = self.env.get("DB_MAX_CONNECTIONS", "")
        return int(text) if text.isdecimal() else None


def with_room_to_scale(replicas: int) -> int:
    """The autoscaler's maximum, for a fleet whose minimum this is."""
    return math.ceil(replicas * _ROOM_TO_SCALE)


def in_words(cpus: float | None, memory: str | None) -> str:
    cpu = show_count(cpus, "CPU") if cpus else None
    return " and ".join(filter(None, (cpu, memory)))


def bytes_in(quantity: str) -> float | None:
    """Of an amount of memory, as Kubernetes writes it."""
    if not (match := re.fullmatch(r"([\d.e]+)(?:([kKMGT])(i?))?", quantity)):
        return None
    power = "KMGT".index(match[2].upper()) + 1 if match[2] else 0
    return float(float(match[1]) * (1024 if match[3] else 1000) ** power)


def mebibytes(size: float) -> str:
    return f"{math.ceil(size / _MIB)}Mi"


def memory_for(peak: int) -> tuple[str, str]:
    """The amount to give a pod, and how it was reckoned."""
    amount = max(math.ceil(peak * _SPARE_MEMORY / _MIB / 64) * 64, _LEAST_MEMORY_MIB)
    reckoning = f"{mebibytes(peak)} of memory at the most x {_SPARE_MEMORY:g}, rounded up"
    return f"{amount}Mi", f"{reckoning} = {amount}Mi"


def complete(sizing: Sizing, pod: Pod) -> None:
    """Adds the replica that was measured, and the fleet's connections."""
    sizing.replica_cpus, sizing.replica_memory = pod.cpus, pod.memory
    values: dict[str, Any] = {"resources": pod.resources, "env": pod.env}
    if (most := with_room_to_scale(sizing.replicas)) > (pod.chart.most_replicas or 0):
        values["autoscaling"] = {"maxReplicas": most}
    sizing.values = {key: value for key, value in values.items() if value}
    if not (each := pod.connections):
        return
    sizing.db_connections = sizing.replicas * each
    needed, limit = pod.chart.connections_needed(sizing.replicas, each), pod.chart.connection_limit
    line = (
        f"{sizing.replicas} x {each} = {sizing.db_connections} database connections, "
        f"and up to {needed} in a rolling update"
    )
    if others := pod.chart.other_connections:
        line += f", with the {others} of its workers and CronJobs"
    if 0 < limit < needed:
        sizing.db_limit_needed = needed
        line += f"; the chart's database.maxConnections is {limit}, so raise it to {needed}"
    sizing.arithmetic.append(line)
