"""The kinds of work with which a service is overloaded."""

import os
from dataclasses import dataclass

from benchmarks.database import BUDGET
from benchmarks.stacks import MODELS
from benchmarks.timetable import GIVE_UP_AFTER
from headroom_runtime.plan import THREADS

WORKERS = 3
DEF_THREADS = WORKERS * THREADS["asgi"]
EXECUTOR_THREADS = WORKERS * min(32, (os.cpu_count() or 1) + 4)  # asyncio's own choice


@dataclass(frozen=True)
class Shape:
    name: str
    path: str
    within: float
    least: float | None  # as a share of capacity; None: what an old release answers
    capacity: float | None = None  # where a pool sets it; otherwise it is measured
    neighbour: str | None = None  # a quick route that uses the same pool
    models: tuple[str, ...] = tuple(MODELS)
    times: float = 3  # its capacity
    retries: int = 0  # of each refusal, at once
    seconds: float = 0  # that a request takes, in a shape whose recovery is measured


SHAPES = {
    "work": Shape("2 ms of CPU, then a 20 ms wait", "/work", 0.5, 0.85, seconds=0.02),
    "after": Shape("a 50 ms wait, then 10 ms of CPU", "/after", 1, 0.8),
    # The pacer leaves the loop partly idle here. wrk would need many more connections to fill it.
    "late": Shape("a 500 ms wait, then 10 ms of CPU", "/after?wait=0.5", 1.5, 0.5, 95),
    "def": Shape(
        "a def route of 500 ms",
        "/def/0.5",
        1.5,
        0.85,
        DEF_THREADS / 0.5,
        "/quick",
        ("asgi",),
        seconds=0.5,
    ),
    "to_thread": Shape(
        "asyncio.to_thread for 100 ms",
        "/to_thread/0.1",
        1,
        0.85,
        EXECUTOR_THREADS / 0.1,
        "/quick_to_thread",
        ("asgi",),
    ),
    "query": Shape(
        "a 100 ms query", "/slow?seconds=0.1", 1, 0.85, BUDGET / 0.1, "/books/500", seconds=0.1
    ),
    "storm": Shape("the 50 ms wait, in a retry storm", "/after", 1, 0.8, times=2, retries=3),
    "small": Shape("a small JSON reply", "/hello", GIVE_UP_AFTER, None),
}
