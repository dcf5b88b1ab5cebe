"""What is asked of a server. The workloads of a suite share one start of it."""

from dataclasses import dataclass

from benchmarks.database import ROUTES, SLOW
from benchmarks.wrk import HELLO, WAIT, Workload

READ, LIST, CREATE = ROUTES


@dataclass(frozen=True)
class Job:
    name: str
    suite: str
    load: Workload
    seconds: int

    @property
    def is_heavy(self) -> bool:
        """It may leave a backlog, so it runs after the others of its suite."""
        return self.load.connections >= 1000


def _sweep(connections: int, seconds: int) -> Job:
    load = Workload(f"small reply, {connections:,} connections", "/hello", connections)
    return Job(f"sweep-{connections}", "sweep", load, seconds)


JOBS = {
    job.name: job
    for job in (
        Job("hello", "http", HELLO, 2),
        Job("cpu", "http", Workload("2 ms of CPU", "/cpu", 16), 1),
        Job("wait", "http", WAIT, 4),
        Job("read", "database", READ, 2),
        Job("list", "database", LIST, 2),
        Job("create", "database", CREATE, 2),
        Job("slow", "database", SLOW, 2),
        _sweep(100, 1),
        _sweep(1000, 2),
        _sweep(3000, 3),
        _sweep(10000, 5),
        Job("free", "workers", Workload("no handler blocks", "/hello", 64), 2),
        Job("blocking", "workers", Workload("1 request in 100 blocks", "/block", 64), 2),
    )
}
HTTP, DATABASE, SWEEP, WORKERS = (
    tuple(name for name, job in JOBS.items() if job.suite == suite)
    for suite in ("http", "database", "sweep", "workers")
)
FLOOD = SWEEP[-1]
