"""What the service said of itself during one run: the sum of the lines of /profile."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

# Where a request's time can go. What is left of its "total" went on something else.
SPENT_ON = ("queue", "cpu", "starved", "blocked", "thread", "connection", "query", "outbound")
WAITS = ("thread", "connection", "query", "outbound", "other")
BACKGROUND = "(outside requests)"  # in place of a route
HALF_A_LINE = 0.25  # seconds; a worker sends two lines a second


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    origin: str  # "own", "library", "python" or "runtime"


class Sample(NamedTuple):
    route: str
    kind: str
    detail: str  # a query's verb, an exception's class, or what a call waited for
    in_transaction: bool
    in_thread: bool
    stack: tuple[Frame, ...]


class Pile(NamedTuple):
    """Work that has been put off."""

    kind: str
    name: str  # a route, a task's file:line:function, a thread's target, a queue's variable

    def __str__(self) -> str:
        if self.kind == "handlers":
            return f"the background tasks of {self.name}"
        if self.kind == "queue":
            return f"the queue {self.name}" if self.name else "a queue in the workers"
        function = self.name.rpartition(":")[2]
        return f"the {self.kind} that run {function}()" if function else f"the app's {self.kind}"


class ProfileLine(Struct):
    """Either a worker's last half second, or the status of the whole instance."""

    worker: int | None = None
    seconds: float = 0.0
    cpu: float = 0.0
    starved: float = 0.0
    memory: int = 0
    costs: list[tuple[str, dict[str, float]]] = []
    frames: list[Frame] = []
    samples: list[tuple[str, str, str, bool, bool, float, list[int]]] = []
    worker_model: str | None = None  # "gevent", "threads" or "asyncio"
    collections: list[float] = []  # the seconds of each long one
    piles: list[tuple[str, str, int]] | None = None  # an older runtime does not count them

    runtime: str = ""  # its version
    cpus: float = 1.0
    workers: int = 1
    max_in_flight: int = 0
    proxy_errors: dict[str, int] = {}
    refused: dict[str, int] = {}
    max_streams: int | None = None
    memory_limit: int | None = None
    max_worker_memory: int | None = None
    cpu_use: dict[str, float] = {}  # seconds so far, by who used them
    deaths: dict[str, int] = {}  # of workers so far, by their signal


class Costs(defaultdict[str, float]):
    """Sums over some requests. Times are in seconds."""

    def __init__(self, parts: Iterable[dict[str, float]] = ()) -> None:
        super().__init__(float)
        for part in parts:
            self.add(part)

    def add(self, more: dict[str, float]) -> None:
        for kind, value in list(more.items()):
            self[kind] += value

    def spent_on(self, kind: str) -> float:
        if kind == "other":
            return max(self["total"] - sum(self[known] for known in SPENT_ON), 0)
        return self[kind]

    def each(self, kind: str) -> float:
        return self.spent_on(kind) / self["requests"] if self["requests"] else 0.0

    def share(self, *kinds: str) -> float:
        return sum(self[kind] for kind in kinds) / self["total"] if self["total"] else 0.0


class WorkerUsage(NamedTuple):
    """One worker's line, without its requests."""

    at: float
    worker: tuple[str, int]
    seconds: float
    cpu: float
    cpu_allowed: float
    starved: float
    memory: int
    collections: list[float]
    piles: dict[Pile, int]


class CpuUse(NamedTuple):
    """One instance's seconds of CPU, between two of its lines."""

    at: float
    allowed: float
    used: dict[str, float]


class Profile:
    def __init__(self) -> None:
        # By route, and then by how long the requests took.
        self.groups: defaultdict[str, defaultdict[int, Costs]] = defaultdict(
            lambda: defaultdict(Costs)
        )
        self.samples: defaultdict[Sample, float] = defaultdict(float)
        self.usage: list[WorkerUsage] = []
        self.statuses: dict[str, ProfileLine] = {}
        self.worker_model: str | None = None  # if the runtime is one that says
        self.refused = 0  # 503s that did not come from the app
        self.refused_for: Counter[str] = Counter()  # each reason that the service gave
        self.deaths: Counter[str] = Counter()
        self.cpu_use: list[CpuUse] = []
        self.counts_piles = False
        self._status_at: dict[str, float] = {}

    def add(self, source: str, line: ProfileLine, status: ProfileLine, at: float) -> None:
        """`status` is that instance's last. `at` is in seconds from the start of the measuring."""
        self.statuses[source] = status
        if line.worker is None:
            self.refused += line.proxy_errors.get("503", 0) - status.proxy_errors.get("503", 0)
            self.refused_for += Counter(line.refused) - Counter(status.refused)
            self.deaths += Counter(line.deaths) - Counter(status.deaths)
            used = {
                who: max(so_far - status.cpu_use.get(who, 0), 0)
                for who, so_far in line.cpu_use.items()
            }
            if source in self._status_at:
                self.cpu_use.append(CpuUse(at, (at - self._status_at[source]) * line.cpus, used))
            self._status_at[source] = at
            return
        self.worker_model = line.worker_model
        self.counts_piles = line.piles is not None
        piles = {Pile(kind, name): count for kind, name, count in line.piles or ()}
        allowed = line.seconds * min(status.cpus / status.workers, 1)  # one GIL for each
        worker = source, line.worker
        self.usage.append(
            WorkerUsage(
                at,
                worker,
                line.seconds,
                line.cpu,
                allowed,
                line.starved,
                line.memory,
                line.collections,
                piles,
            )
        )
        for route, sums in line.costs:
            duration = max(sums["total"] / sums["requests"], 0.001)
            self.groups[route][round(2 * math.log2(duration))].add(sums)
        for route, kind, detail, in_transaction, in_thread, value, numbers in line.samples:
            stack = tuple(line.frames[number] for number in numbers)
            self.samples[
                Sample(route or BACKGROUND, kind, detail, in_transaction, in_thread, stack)
            ] += value

    @property
    def cpus(self) -> float:
        return sum(status.cpus for status in self.statuses.values())

    def routes(self, slower_than: float = 0) -> dict[str, Costs]:
        """The costs of the requests that took at least so many seconds."""
        routes = {
            route: Costs(group for group in groups.values() if group.each("total") >= slower_than)
            for route, groups in self.groups.items()
        }
        return {route: costs for route, costs in routes.items() if costs["requests"]}

    def of(self, *kinds: str, route: str | None = None) -> dict[Sample, float]:
        return {
            sample: value
            for sample, value in self.samples.items()
            if sample.kind in kinds and route in (None, sample.route)
        }
