"""What only the inside of a replica shows: its node's CPU, and the requests that it ran."""

import contextlib
import math
import os
import subprocess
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


def have_logged(target: Target, replicas: Sequence[Replica], text: str) -> bool:
    return any(text in tools.attempt(target.log_command(replica)).stdout for replica in replicas)


def requests(
    target: Target, replicas: Sequence[Replica], series: str = ALL
) -> dict[str, float] | None:
    """Each replica's count so far, from its metrics. None unless all of them tell."""

    def ask(replica: Replica) -> subprocess.CompletedProcess[str]:
        program = ["python", "-IS", "-c", _REQUESTS, series]
        return tools.attempt([*target.exec_command(replica), *program])

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, replicas))
    if any(answer.returncode for answer in answers):
        return None
    return {r.name: float(answer.stdout) for r, answer in zip(replicas, answers, strict=True)}


class _CpuReader:
    def __init__(self, command: list[str]) -> None:
        self.process = tools.Coprocess([*command, "sh", "-c", _CPU], bufsize=0)
        os.set_blocking(self.process.stdout.fileno(), False)
        self._next_question: float | None = 0.0
        self._unread = b""

    def poll(self, now: float) -> tuple[int, int] | None:
        """Idle and total ticks, when a reading has come. It never waits."""
        if self._next_question is not None and now >= self._next_question:
            self._next_question = None
            with contextlib.suppress(OSError):
                self.process.stdin.write(b"\n")
        self._unread += self.process.stdout.read(4096) or b""
        if not self._unread.endswith(b"\n"):
            return None
        words, self._unread, self._next_question = self._unread.split(), b"", now + _INTERVAL
        if words[:1] != [b"cpu"]:
            return None
        ticks = list(map(int, words[1:9]))
        return ticks[3] + ticks[4], sum(ticks)

    def close(self) -> None:
        self.process.end()
        self.process.stdout.close()


class Nodes:
    """Follows the CPU of each node that has a replica, through one of them."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._readers: dict[str, _CpuReader] = {}
        self._tried: set[str] = set()
        self._readings: defaultdict[str, list[tuple[float, int, int]]] = defaultdict(list)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def follow(self, replicas: Sequence[Replica]) -> None:
        for replica in replicas:
            old = self._readers.get(replica.node)
            if replica.ready and replica.name not in self._tried:
                if old and old.process.poll() is None:
                    continue
                if old:
                    old.close()
                self._tried.add(replica.name)
                self._readers[replica.node] = _CpuReader(self._target.exec_command(replica))

    def poll(self) -> None:
        now = time.monotonic()
        for node, reader in self._readers.items():
            if ticks := reader.poll(now):
                self._readings[node].append((now, *ticks))

    def busiest(self, start: float = 0, end: float = math.inf) -> float | None:
        """The busiest node's share of CPU in use, between two monotonic times."""
        shares = []
        for readings in self._readings.values():
            if within := [reading for reading in readings if start <= reading[0] <= end]:
                (_, idle, total), (_, last_idle, last_total) = within[0], within[-1]
                if last_total > total:  # a sandboxed runtime's /proc/stat never moves
                    shares.append(round(1 - (last_idle - idle) / (last_total - total), 3))
        return max(shares, default=None)
