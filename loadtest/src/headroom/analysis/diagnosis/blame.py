"""Finds the function that a set of samples points to."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from headroom.analysis.diagnosis.profile import BACKGROUND, Costs, Frame, Profile, Sample

K = TypeVar("K")

# A middleware that has called these has only passed the request on.
_DISPATCH = ("starlette/routing.py", "starlette/middleware/", "fastapi/routing.py")
_FRAMEWORKS = (
    "flask",
    "werkzeug",
    "fastapi",
    "starlette",
    "anyio",
    "gevent",
    "gunicorn",
    "uvicorn",
)
_SOCKETS = ("socket.py", "ssl.py", "_socketcommon.py", "_socket3.py", "asyncio/streams.py")
_CLIENTS = ("httpx", "httpcore", "urllib3/", "aiohttp/", "redis/", "grpc/", "botocore/", "pymongo/")
_SOCKET_DEPTH = 3  # the event loop's own frames may follow a socket's
_REPEATED = 5  # a statement that runs this often in a request, from one place, is in a loop
MOST = 0.5  # nothing else can then have as large a share
STANDS_OUT = 0.4  # enough of the samples to name a line, once the kind of cause is known


@dataclass
class Suspect:
    """One function of the user's, or one library, and all the samples that point to it, if any."""

    samples: dict[Sample, float] = field(default_factory=dict)
    lines: defaultdict[Frame, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def value(self) -> float:
        return sum(self.samples.values())

    @property
    def frame(self) -> Frame | None:
        return largest(self.lines) if self.lines else None

    @property
    def routes(self) -> dict[str, float]:
        return _sums(self.samples, "route")

    @property
    def route(self) -> str:
        return largest(self.routes)

    @property
    def detail(self) -> str:
        return str(largest(_sums(self.samples, "detail"))) if self.samples else ""

    @property
    def kind(self) -> str:
        return str(largest(_sums(self.samples, "kind")))

    @property
    def is_on_database(self) -> bool:
        return self.detail in ("query", "connection")

    @property
    def is_on_socket(self) -> bool:
        return self.is_mostly(_is_on_socket)

    def is_mostly(self, matches: Callable[[Sample], bool]) -> bool:
        return sum(v for sample, v in self.samples.items() if matches(sample)) > self.value * MOST


def _is_on_socket(sample: Sample) -> bool:
    is_in_socket = any(frame.file.endswith(_SOCKETS) for frame in sample.stack[-_SOCKET_DEPTH:])
    is_in_client = any(frame.file.startswith(_CLIENTS) for frame in sample.stack)
    return is_in_socket or is_in_client or "outbound" in (sample.kind, sample.detail)


def largest(values: Mapping[K, float]) -> K:
    return max(values, key=values.__getitem__)


def package(frame: Frame) -> str:
    return frame.file.partition("/")[0].removesuffix(".py")


def is_framework(frame: Frame) -> bool:
    return package(frame) in _FRAMEWORKS


def responsible(stack: tuple[Frame, ...]) -> Frame | None:
    """The user's innermost frame, or else where the request entered a library of theirs."""
    library = None
    for depth in reversed(range(len(stack))):
        frame = stack[depth]
        # The work in a `with transaction():` or a `fetch` belongs to the function with that line.
        is_entered = depth and stack[depth - 1].file == "contextlib.py"
        is_fetch = frame.function == "fetch" and frame.file.endswith("/db.py")
        if frame.origin == "own" and not (is_entered or is_fetch):
            return frame
        if frame.file.startswith(_DISPATCH) or frame.function == "wsgi_app":
            break
        if frame.origin == "library" and not is_framework(frame):
            library = frame
    return library


def suspects(samples: Mapping[Sample, float]) -> list[Suspect]:
    """The largest first. Samples that point to no function are grouped by their route."""
    found: defaultdict[object, Suspect] = defaultdict(Suspect)
    for sample, value in samples.items():
        if frame := responsible(sample.stack):
            suspect = found[
                (frame.file, frame.function) if frame.origin == "own" else package(frame)
            ]
            suspect.lines[frame] += value
        else:
            suspect = found[None, sample.route]
        suspect.samples[sample] = value
    return sorted(found.values(), key=lambda suspect: -suspect.value)


def leading(samples: Mapping[Sample, float], least_share: float = 0.0) -> Suspect | None:
    first = next(iter(suspects(samples)), None)
    return first if first and first.value >= least_share * sum(samples.values()) else None


def drop_what_counts_twice(profile: Profile) -> None:
    """A job of a request that is not being measured looks like work outside any request."""
    busy = profile.of("cpu", "blocked")
    in_requests: defaultdict[object, float] = defaultdict(float)
    for sample, value in busy.items():
        for function in {(f.file, f.function) for f in sample.stack if sample.route != BACKGROUND}:
            in_requests[function] += value
    outside: defaultdict[object, list[Sample]] = defaultdict(list)
    for sample in profile.of("cpu", "blocked", route=BACKGROUND):
        first = next(((f.file, f.function) for f in sample.stack if f.origin == "own"), None)
        outside[first].append(sample)
    for outermost, samples in outside.items():
        if in_requests[outermost] >= sum(busy[sample] for sample in samples) * STANDS_OUT:
            for sample in samples:
                del profile.samples[sample]


def repeated_query(profile: Profile, route: str) -> tuple[Frame | None, float] | None:
    """Where a route sends the same statement again and again, and how often in one request."""
    queries = _sums(profile.of("queries", route=route), "stack")
    requests = _sums(profile.of("first_queries", route=route), "stack")
    stack = largest(queries) if queries else ()
    if not queries or not requests.get(stack):
        return None
    times = queries[stack] / requests[stack]
    # What only a few requests do, such as filling a cache, is not the route's habit.
    is_usual = queries[stack] >= (profile.routes().get(route) or Costs())["requests"]
    is_usual |= profile.refused_for["database"] > 0  # then few may have got a connection
    return (responsible(stack), times) if is_usual and round(times, 1) >= _REPEATED else None


def _sums(samples: Mapping[Sample, float], by_field: str) -> dict[Any, float]:
    sums: defaultdict[Any, float] = defaultdict(float)
    for sample, value in samples.items():
        sums[getattr(sample, by_field)] += value
    return sums


def in_words(frame: Frame | None) -> str:
    return f" in {frame.function}(), {frame.file}:{frame.line}" if frame else ""
