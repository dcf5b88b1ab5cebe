"""The request metrics. Import this before the app, so that the app's own are summed too.

They are written straight to prometheus_client's files. Only the event loop does so, so they need
none of the locks that make its Histogram and Gauge cost five times as much.
"""

import os
from bisect import bisect_left
from contextlib import suppress
from functools import cache

from prometheus_client import values
from prometheus_client.mmap_dict import mmap_key

from headroom_runtime.metric_files import DURATION, IN_FLIGHT, claim
from headroom_runtime.rundir import RunDir
from headroom_runtime.worker.reserved_file import ReservedFile

# Labels come from fixed sets, or a scanner could add a series with every request.
METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
UNMATCHED = "unmatched"
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
DURATION_HELP = "From nginx passing a request on, through its wait for a worker, to the reply's end"

_folder, _pid = RunDir.inherited().metrics, os.getpid()
_name = claim(_folder)
# A process that the app forks must not write to the worker's files.
values.ValueClass = values.MultiProcessValue(  # type: ignore[no-untyped-call]
    lambda: _name if os.getpid() == _pid else os.getpid()
)
values.MmapedDict = ReservedFile  # type: ignore[attr-defined,assignment]
_durations = ReservedFile(_folder / f"histogram_http_{_name}.db")
_gauges = ReservedFile(_folder / f"gauge_livesum_http_{_name}.db")

in_flight = memoryview(bytearray(8)).cast("d")  # on a full disk, nobody else sees it
with suppress(OSError):
    in_flight = _gauges.cell(mmap_key(IN_FLIGHT, IN_FLIGHT, [], [], "Requests that workers hold"))
    _durations.reserve()


@cache
def _series(method: str, route: str, status: str | int) -> "list[memoryview[float]]":
    def cell(suffix: str, **more: str) -> "memoryview[float]":
        labels = {"method": method, "route": route, "status": str(status), **more}
        key = mmap_key(DURATION, DURATION + suffix, [*labels], [*labels.values()], DURATION_HELP)
        return _durations.cell(key)

    return [*(cell("_bucket", le=str(bound)) for bound in (*BUCKETS, "+Inf")), cell("_sum")]


def observe(method: str, route: str, status: str | int, seconds: float) -> None:
    try:
        cells = _series(method if method in METHODS else "other", route, status)
    except OSError:  # no room for a new series; the next request tries again
        return
    cells[bisect_left(BUCKETS, seconds)][0] += 1
    if seconds > 0:  # the clock may have been set back
        cells[-1][0] += seconds
