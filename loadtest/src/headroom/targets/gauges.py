"""What only the inside of a replica shows: its node's CPU, and the requests that it ran."""

import contextlib
import math
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from headroom.targets import tools
from headroom.targets.target import Replica, Target

# A container's /proc/stat is its node's. This starts no process, and ends with its input.
_CPU = 'while read -r _; do read -r line </proc/stat; echo "$line"; done'
_REQUESTS = """
import os, re, socket, sys
host, _, port = os.environ["METRICS_BIND"].rpartition(":")
connection = socket.create_connection((host.strip("[]") or "127.0.0.1", int(port)), 10)
connection.sendall(b"GET /metrics HTTP/1.0\\r\\n\\r\\n")
lines = connection.makefile()
assert " 200 " in next(lines)
print(sum(float(line.split()[-1]) for line in lines if re.match(sys.argv[1], line)))
"""
ALL = "http_request_duration_seconds_count"
FAILED = rf'({ALL}|proxy_errors_total)\{{.*status="(5..|429)"'  # by the app, or by its nginx
_INTERVAL = 0.5
_ASKED_AT_ONCE = 8


def have_logged(target: Target, replicas: Sequence[Replica], text: str) -> bool:
    return any(text in tools.attempt(target.log_command(replica)).stdout for replica in replicas)


def requests(
    target: Target, replicas: Sequence[Replica], series: str = ALL
) -> dict[str, float] | None:
    """Each replica's count so far, from its metrics. None unless all of them tell."""
    program = ["python", "-IS", "-c", _REQUESTS, series]
    commands = [[*target.exec_command(replica), *program] for replica in replicas]
    with ThreadPoolExecutor(_ASKED_AT_ONCE) as pool:
        answers = list(pool.map(tools.attempt, commands))
    if any(answer.returncode for answer in answers):
        return None
    return {r.name: float(answer.stdout) for r, answer in zip(replicas, answers, strict=True)}


class Nodes:
    """Follows the CPU of each node that has a replica, through one of them."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._readers: dict[str, tools.Coprocess] = {}
        self._tried: set[str] = set()
        self._readings: defaultdict[str, list[tuple[float, int, int]]] = defaultdict(list)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.end()

    def follow(self, replicas: Sequence[Replica]) -> None:
        for replica in replicas:
            old = self._readers.get(replica.node)
            is_followed = old and old.poll() is None
            if replica.ready and replica.name not in self._tried and not is_followed:
                self._tried.add(replica.name)
                command = [*self._target.exec_command(replica), "sh", "-c", _CPU]
                reader = self._readers[replica.node] = tools.Coprocess(command, bufsize=0)
                readings = self._readings[replica.node]
                threading.Thread(target=_read_cpu, args=(reader, readings), daemon=True).start()

    def busiest(self, start: float = 0, end: float = math.inf) -> float | None:
        """The busiest node's share of CPU in use, between two monotonic times."""
        shares = []
        for readings in self._readings.values():
            if within := [reading for reading in readings if start <= reading[0] <= end]:
                (_, idle, total), (_, last_idle, last_total) = within[0], within[-1]
                if last_total > total:  # a sandboxed runtime's /proc/stat never moves
                    shares.append(round(1 - (last_idle - idle) / (last_total - total), 3))
        return max(shares, default=None)


def _read_cpu(reader: tools.Coprocess, readings: list[tuple[float, int, int]]) -> None:
    """Notes the time, the idle ticks and all ticks, until the reader has died or been ended."""
    with contextlib.suppress(OSError, ValueError), reader:
        while True:
            reader.stdin.write(b"\n")
            line = reader.stdout.readline()
            if line.startswith(b"cpu ") and line.endswith(b"\n"):
                ticks = list(map(int, line.split()[1:9]))
                readings.append((time.monotonic(), ticks[3] + ticks[4], sum(ticks)))
            time.sleep(_INTERVAL)
