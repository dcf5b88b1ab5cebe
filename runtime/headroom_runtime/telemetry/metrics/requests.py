"""A worker's metrics.

They are written straight to prometheus_client's files. Only the event loop does so, or a thread
with the worker's lock. So they need none of the locks that make its own cost five times as much.

Each request is counted once. A worker counts the replies that it delivers whole, and the clients
that hang up. `serve` counts the replies that nginx writes or cuts off, such as a 504.
"""

from bisect import bisect_left
from contextlib import suppress
from functools import cache
from time import monotonic

from headroom_runtime.telemetry.costs.accounts import Account
from headroom_runtime.telemetry.metrics import files as names
from headroom_runtime.telemetry.metrics.cells import Cell, share_with_the_app, worker_cells

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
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


class Metrics:
    """Make it before the app is imported, so that the app's own metrics are summed too."""

    def __init__(self, slo_latency: float | None) -> None:
        cells = worker_cells()
        share_with_the_app()
        self.buckets = sorted({*BUCKETS, round(slo_latency or 1, 6)})
        self.in_flight = cells.gauge(names.IN_FLIGHT, "Requests that workers hold")
        self.last_observed: tuple[str, str] | None = None
        self._cpu_counted, self._cell = 0.0, cache(cells.cell)
        self._series = cache(self._new_series)
        with suppress(OSError):
            cells.files["histogram"].reserve()

    def _new_series(self, method: str, route: str, status: int) -> list[Cell]:
        def cell(suffix: str, **more: str) -> Cell:
            labels = {"method": method, "route": route, "status": str(status), **more}
            return self._cell("histogram", names.DURATION, suffix, DURATION_HELP, **labels)

        buckets = [cell("_bucket", le=str(bound)) for bound in (*self.buckets, "+Inf")]
        return [*buckets, cell("_sum")]

    def observe(self, name: tuple[str, str], status: int, seconds: float) -> None:
        self.last_observed = method, route = name
        try:
            cells = self._series(method, route, status)
        except OSError:  # no room for a new series; the next request tries again
            return
        cells[bisect_left(self.buckets, seconds)][0] += 1
        if seconds > 0:  # the clock may have been set back
            cells[-1][0] += seconds

    def observe_cost(self, account: Account) -> None:
        method, route = account.name()
        with suppress(OSError):
            for entry, value in {"requests": 1, **account.spent}.items():
                if value > 0 and entry in ENTRIES:
                    name, meaning, more = ENTRIES[entry]
                    labels = {"method": method, "route": route, **more}
                    cell = self._cell("counter", name, "_total", meaning, **labels)
                    cell[0] += value * account.weight

    def set_gauge(self, name: str, value: float) -> None:
        with suppress(OSError):
            self._cell("gauge_livesum", name, "", GAUGES[name])[0] = value

    def observe_worker(self, cpu: float, memory: int) -> None:
        self.set_gauge(names.WORKER_MEMORY, memory)
        with suppress(OSError):
            self._cell("gauge_livemax", names.HEARTBEAT, "", "")[0] = monotonic()
            total = self._cell("counter", names.WORKER_CPU, "_total", "CPU time of the workers")
            total[0] += cpu - self._cpu_counted
            self._cpu_counted = cpu
