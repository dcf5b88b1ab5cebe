"""The request metrics. Import this before the app, so that the app's own are summed too.

They are written straight to prometheus_client's files. Only the event loop does so, or a thread
with the worker's lock. So they need none of the locks that make its own cost five times as much.

Each request is counted once. A worker counts the replies that it delivers whole, and the clients
that hang up. `serve` counts the replies that nginx writes or cuts off, such as a 504.
"""

import os
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from time import monotonic, time
from typing import Any

from prometheus_client import values
from prometheus_client.mmap_dict import mmap_key

from headroom_runtime.admission import pools
from headroom_runtime.rundir import RunDir
from headroom_runtime.telemetry.costs.accounts import Account
from headroom_runtime.telemetry.metrics import files as names
from headroom_runtime.telemetry.metrics.files import DURATION, IN_FLIGHT, claim
from headroom_runtime.telemetry.metrics.reserved_file import ReservedFile

# Labels come from fixed sets, or a scanner could add a series with every request.
METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
UNMATCHED = "unmatched"
CLIENT_LEFT = 499  # as in nginx's access log
JUST_BEFORE_TIMEOUT = RunDir.inherited().plan().time_for_calls
LAST_SECONDS = 2.0  # before that, in which a handler is watched for a hang-up
BUCKETS: tuple[float, ...]
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
if (_objective := round(RunDir.inherited().plan().slo_latency or 1, 6)) not in BUCKETS:
    BUCKETS = tuple(sorted((*BUCKETS, _objective)))
DURATION_HELP = "From nginx passing a request on, through its wait for a worker, to the reply's end"
COSTS = ("queue", "cpu", "starved", "blocked", "thread", "connection", "query", "outbound", "total")
# For each entry of an account: its metric, what that means, and a label of its own.
ENTRIES = {
    "requests": (names.MEASURED, "Requests that the other costs are of", {}),
    "queries": (names.QUERIES, "Database statements that requests sent", {}),
    **{kind: (names.COST, "Where the time of requests went", {"kind": kind}) for kind in COSTS},
    **{
        f"held_{what}": (names.HELD, "How long requests kept it from others", {"resource": what})
        for what in ("thread", "connection")
    },
}
GAUGES = {
    names.STREAMS: "Replies that are being streamed, and are over a second old",
    names.WEBSOCKETS: "WebSockets that are open",
    names.BODY_BYTES: "The size of the large bodies that handlers have been given",
    names.WORKER_MEMORY: "Resident memory of the workers",
}

_folder, _pid = RunDir.inherited().metrics, os.getpid()
_name = claim(_folder)
# A process that the app forks must not write to the worker's files.
values.ValueClass = values.MultiProcessValue(  # type: ignore[no-untyped-call]
    lambda: _name if os.getpid() == _pid else os.getpid()
)
values.MmapedDict = ReservedFile  # type: ignore[attr-defined,assignment]
_durations = ReservedFile(_folder / f"histogram_http_{_name}.db")
_gauges = ReservedFile(_folder / f"gauge_livesum_http_{_name}.db")
_counters = ReservedFile(_folder / f"counter_http_{_name}.db")
_heartbeat = ReservedFile(_folder / f"gauge_livemax_http_{_name}.db")
_cpu_counted = 0.0
last_observed: tuple[str, str] | None = None


def _gauge_cell(name: str, meaning: str) -> "memoryview[float]":
    try:
        return _gauges.cell(mmap_key(name, name, [], [], meaning))
    except OSError:  # on a full disk, nobody else sees it
        return memoryview(bytearray(8)).cast("d")


pools.gauge_cell = _gauge_cell
in_flight = _gauge_cell(IN_FLIGHT, "Requests that workers hold")
with suppress(OSError):
    _durations.reserve()


@cache
def _series(method: str, route: str, status: str | int) -> "list[memoryview[float]]":
    def cell(suffix: str, **more: str) -> "memoryview[float]":
        labels = {"method": method, "route": route, "status": str(status), **more}
        key = mmap_key(DURATION, DURATION + suffix, [*labels], [*labels.values()], DURATION_HELP)
        return _durations.cell(key)

    return [*(cell("_bucket", le=str(bound)) for bound in (*BUCKETS, "+Inf")), cell("_sum")]


def observe(method: str, route: str, status: str | int, seconds: float) -> None:
    global last_observed
    last_observed = method, route
    try:
        cells = _series(method if method in METHODS else "other", route, status)
    except OSError:  # no room for a new series; the next request tries again
        return
    cells[bisect_left(BUCKETS, seconds)][0] += 1
    if seconds > 0:  # the clock may have been set back
        cells[-1][0] += seconds


class CountedHandler(pools.Handler):
    """Tells a client that hung up from a timeout, by how soon nginx closed the connection."""

    arrived: float
    status: Any
    is_counted = False

    def last_write(self) -> float:
        """When nginx was last given a part of the reply, or 0 if it has had none."""
        raise NotImplementedError

    def awaits_reply(self) -> bool:
        """False once the worker has ended the reply, or failed it."""
        raise NotImplementedError

    def time_to_timeout(self, now: float) -> float:
        return (self.last_write() or self.arrived) + JUST_BEFORE_TIMEOUT - now

    def count_abandoned(self) -> None:
        now = time()
        if not self.is_counted and self.time_to_timeout(now) > 0:
            self.is_counted = True
            status = self.status if self.last_write() else CLIENT_LEFT  # streams end this way
            observe(*self.name(), status, now - self.arrived)


def count_before_timeout(handlers: Iterable[Any]) -> None:
    """Call twice a second. Once the timeout has passed, a hang-up would be mistaken for it."""
    now = time()
    for handler in handlers:
        is_due = 0 < handler.time_to_timeout(now) < LAST_SECONDS
        if is_due and handler.awaits_reply() and not handler.has_client():
            handler.count_abandoned()


def known_method(method: str) -> str:
    return method if method in METHODS else "other"


@cache
def _cost(method: str, route: str, entry: str) -> "memoryview[float]":
    name, meaning, more = ENTRIES[entry]
    labels = {"method": method, "route": route, **more}
    return _counters.cell(mmap_key(name, f"{name}_total", [*labels], [*labels.values()], meaning))


def observe_cost(account: Account) -> None:
    method, route = account.name()
    with suppress(OSError):
        _cost(method, route, "requests")[0] += account.weight
        for entry, value in tuple(account.spent.items()):
            if value > 0 and entry in ENTRIES:
                _cost(method, route, entry)[0] += value * account.weight


@cache
def _gauge(name: str) -> "memoryview[float]":
    return _gauges.cell(mmap_key(name, name, [], [], GAUGES[name]))


def set_gauge(name: str, value: float) -> None:
    with suppress(OSError):
        _gauge(name)[0] = value


@cache
def _cpu_cell() -> "memoryview[float]":
    name = names.WORKER_CPU
    return _counters.cell(mmap_key(name, f"{name}_total", [], [], "CPU time of the workers"))


@cache
def _heartbeat_cell() -> "memoryview[float]":
    return _heartbeat.cell(mmap_key(names.HEARTBEAT, names.HEARTBEAT, [], [], ""))


def observe_worker(cpu: float, memory: int) -> None:
    global _cpu_counted
    set_gauge(names.WORKER_MEMORY, memory)
    with suppress(OSError):
        _heartbeat_cell()[0] = monotonic()
        _cpu_cell()[0] += cpu - _cpu_counted
        _cpu_counted = cpu
