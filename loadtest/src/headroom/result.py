"""The result of a run: the JSON file, from which every report is drawn.

Later versions must read today's files, so a new field needs a default.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from headroom.errors import CannotRun

FORMAT = 1
PERCENTILES = {"p50": 50, "p95": 95, "p99": 99}

Verdict = Literal["pass", "fail", "inconclusive"]
ErrorKind = Literal["status", "no_answer", "not_sent", "login", "other"]
Resource = Literal["ports", "files", "buffers"]
Cause = Literal[
    "cpu",
    "blocked_loop",
    "threads",
    "db_pool",
    "db_query",
    "downstream",
    "errors",
    "limit",
    "lock",
    "own_pool",
    "gc",
    "memory",
    "backlog",
    "starved",
    "unknown",
]


class Limits(Struct, omit_defaults=True):
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    max_errors: float | None = None
    routes: dict[str, "Limits"] = {}

    def percentiles(self) -> dict[str, float]:
        limits = {name: getattr(self, f"{name}_ms") for name in PERCENTILES}
        return {name: limit for name, limit in limits.items() if limit is not None}


class Note(Struct, frozen=True):
    code: str
    message: str


class Check(Struct):
    """One question that the verdict asked, and its answer."""

    code: str
    name: str
    verdict: Verdict
    message: str
    remedy: str = ""  # what to do about it, where that follows from this check alone


class Latency(Struct):
    p50: float
    p95: float
    p99: float
    max: float
    mean: float = 0.0


class Figures(Struct, kw_only=True):
    requests: int
    failures: int
    latency_ms: Latency | None
    # What the generator may have caused: these failures, and latency beyond the best case.
    generator_failures: int = 0
    best_case_ms: Latency | None = None

    @property
    def successes(self) -> int:
        return self.requests - self.failures


class Stream(Struct):
    """One route's event streams."""

    first_event_ms: float | None  # its p99
    gap_ms: float  # the longest
    open: int  # the most at once


class Route(Figures, kw_only=True):
    name: str
    # An event that the locustfile fired itself. It has no slot, and is no part of the totals.
    own: bool = False
    # What one request cost the server, and the milliseconds that it spent there on each thing.
    cpu_ms: float | None = None
    queries: float | None = None
    server_ms: dict[str, float] = {}
    reply_bytes: float | None = None
    stream: Stream | None = None


class Error(Struct):
    route: str
    message: str
    count: int
    detail: str = ""
    kind: ErrorKind | None = None  # `read` fills it in for a file that has none
    status: int | None = None

    @property
    def is_unanswered(self) -> bool:
        return self.kind in ("no_answer", "not_sent")

    @property
    def is_overload(self) -> bool:
        """A server that is short of capacity sheds load or falls silent. It breaks nothing."""
        return self.is_unanswered or self.status in (503, 504)


class Second(Struct):
    """The requests that were due in one second. The warm-up's seconds are negative."""

    second: int
    requests: int
    failures: int
    p50_ms: float | None
    p99_ms: float | None


class Generator(Struct):
    processes: int = 1
    users: int = 0
    cpu_share: float = 0.0
    stalled_share: float = 0.0
    late_requests: int = 0
    ran_out_of: Resource | None = None


class Unjudged(Struct):
    """What was sent besides the requests that the limits apply to."""

    warmup: list[Route] = []
    unpaced: list[Route] = []  # in on_start and on_stop
    errors: list[Error] = []


class Step(Figures, kw_only=True):
    offered_rate: float
    achieved_rate: float
    verdict: Verdict
    reasons: list[Note]
    duration_s: float = 0.0
    # What the server did with more than it could take, and the successes a second that it gave.
    overload: Literal["queued", "refused"] | None = None
    served_rate: float | None = None


class Sizing(Struct):
    target: float
    utilisation: float
    replicas: int
    max_in_flight: int
    arithmetic: list[str]
    extrapolated: bool = False
    replica_range: tuple[int, int | None] | None = None
    replica_cpus: float | None = None
    replica_memory: str | None = None
    db_connections: int | None = None
    # What the chart's database.maxConnections must be raised to, if it is too low.
    db_limit_needed: int | None = None
    # The chart's values for that replica, besides the count and MAX_IN_FLIGHT.
    values: dict[str, Any] = {}
    # The limit is in something that all replicas share, so more of them will not raise it.
    shared_limit: bool = False
    # Whether `max_in_flight` is worth setting. Results from before this key always set it.
    sets_max_in_flight: bool = True
    db_cpus: float | None = None


class Service(Struct):
    """What was measured."""

    name: str
    commit: str | None = None
    image: str | None = None
    replica: str | None = None


class Event(Struct):
    second: float
    message: str


class Headcount(Struct):
    second: float
    ready: int
    total: int


class Phase(Figures, kw_only=True):
    """The requests that were due in one part of a drill."""

    name: str
    start: int
    end: int
    node_cpu: float | None = None


class Point(Struct):
    """The capacity of one number of replicas."""

    replicas: int
    capacity: float
    limited_by: str | None
    efficiency: float | None = None
    node_cpu: float | None = None
    shares: dict[str, float] = {}
    steps: list[Step] = []


class Curve(Struct):
    """The Universal Scalability Law."""

    single: float
    contention: float
    coherence: float

    def at(self, replicas: float) -> float:
        drag = (replicas - 1) * (self.contention + self.coherence * replicas)
        return self.single * replicas / (1 + drag)


class Drill(Struct):
    kind: str
    target: str
    summary: str = ""
    events: list[Event] = []
    replicas: list[Headcount] = []
    phases: list[Phase] = []
    seconds_to: dict[str, float | None] = {}
    points: list[Point] = []
    curve: Curve | None = None
    failures_by_pods: dict[str, int] = {}


class Diagnosis(Struct):
    cause: Cause
    route: str | None
    location: str | None
    message: str
    advice: str
    statement: str | None = None  # with no values
    plan: str | None = None  # what that statement costs, in words
    index: str | None = None  # it was built on a copy of the database, and helped
    proof: str | None = None  # by how much, in words


class Usage(Struct):
    """The workers, in one second."""

    second: int
    cpus: float
    memory_mb: float


class Box(Struct, array_like=True):
    """One box of a flame graph. `start` and `width` are shares of the whole."""

    depth: int
    start: float
    width: float
    name: str
    place: str
    own: bool


class Server(Struct):
    """The inside of the service, in the run that the diagnosis is of."""

    cpus: float
    timeline: list[Usage]
    working: list[Box]
    waiting: list[Box]
    shared_limit: bool = False
    max_streams: int | None = None  # of one instance
    memory_growth: "MemoryGrowth | None" = None
    put_off: int = 0  # background tasks and queued items, at the end


class MemoryGrowth(Struct):
    """Of one instance whose memory grew steadily. Sizes are in bytes."""

    each_second: float
    each_request: float
    reached: float
    limit: float | None


class BrokenStep(Struct):
    offered_rate: float
    routes: list[Route]
    errors: list[Error]


class Change(Struct):
    """One route in a comparison. Each figure is the base's and then the new one."""

    route: str
    figures: dict[str, tuple[float | None, float | None]]
    worse: list[str] = []


class Migration(Struct):
    """A new one, on the seeded rows. A block's seconds are of the table that it held longest."""

    name: str
    seconds: float
    blocked_reads_s: float
    blocked_writes_s: float
    tables: list[str]


class Result(Figures, kw_only=True):
    format: int = FORMAT
    command: str
    url: str
    started_at: str
    duration_s: float
    limits: Limits
    offered_rate: float | None
    achieved_rate: float
    verdict: Verdict = "inconclusive"
    reasons: list[Note] = []
    warnings: list[Note] = []
    checks: list[Check] = []
    routes: list[Route] = []
    errors: list[Error] = []
    timeline: list[Second] = []
    distribution: list[tuple[float, float]] = []
    generator: Generator | None = None
    conditions: dict[str, str] = {}
    service: Service | None = None
    unjudged: Unjudged | None = None
    data: dict[str, int] | None = None  # the rows of each table

    capacity: float | None = None
    limited_by: str | None = None
    bracket: tuple[float, float | None] | None = None
    steps: list[Step] = []
    sizing: Sizing | None = None

    drill: Drill | None = None

    diagnosis: Diagnosis | None = None
    server: Server | None = None
    broken_step: BrokenStep | None = None
    changes: list[Change] = []
    migrations: list[Migration] = []

    def has_reason(self, *codes: str) -> bool:
        return any(reason.code in codes for reason in self.reasons)

    def failed_mostly(self, matches: Callable[[Error], bool]) -> bool:
        return sum(error.count for error in self.errors if matches(error)) > self.failures / 2


def to_json(result: Result) -> str:
    return msgspec.json.format(msgspec.json.encode(result)).decode() + "\n"


class _Header(Struct):
    format: int


def read(file: Path) -> Result:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if (found := msgspec.json.decode(text, type=_Header).format) != FORMAT:
            raise CannotRun(f"{file} has format {found}; this headroom reads format {FORMAT}")
        result = msgspec.json.decode(text, type=Result)
    except OSError as error:
        raise CannotRun(f"cannot read {file}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CannotRun(f"{file} is not a result written by --json: {error}") from None
    for each in result.errors + (result.broken_step.errors if result.broken_step else []):
        if each.kind is None:
            each.kind, each.status = _kind_in(each.message)
    return result


def _kind_in(message: str) -> tuple[ErrorKind, int | None]:
    """Files from before errors had a kind say it only in the words of that time."""
    if status := re.match(r"HTTP (\d{3})", message):
        return "status", int(status[1])
    if message.startswith("no answer"):
        return "no_answer", None
    return "not_sent" if message.startswith("never sent") else "other", None
