"""The request metrics. Import this before the app, so that the app's own are summed too.

They are written straight to prometheus_client's files. Only the event loop does so, so they need
none of the locks that make its Histogram and Gauge cost five times as much.
"""

import os
from bisect import bisect_left
from functools import cache
from typing import Any

from prometheus_client import values
from prometheus_client.mmap_dict import MmapedDict, mmap_key

from headroom_runtime.metric_files import DURATION, IN_FLIGHT, claim
from headroom_runtime.rundir import RunDir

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
_durations = MmapedDict(_folder / f"histogram_http_{_name}.db")  # type: ignore[no-untyped-call]
_gauges = MmapedDict(_folder / f"gauge_livesum_http_{_name}.db")  # type: ignore[no-untyped-call]


def _cell(file: Any, key: str) -> "memoryview[float]":
    """The number itself, in the file's shared memory: `cell[0] += 1` is all that counting takes."""
    file.read_value(key)  # makes room for it
    start = file._positions[key]
    return memoryview(file._m)[start : start + 8].cast("d")


in_flight = _cell(_gauges, mmap_key(IN_FLIGHT, IN_FLIGHT, [], [], "Requests that workers hold"))


@cache
def _series(method: str, route: str, status: str | int) -> "list[memoryview[float]]":
    def cell(suffix: str, **more: str) -> "memoryview[float]":
        labels = {"method": method, "route": route, "status": str(status), **more}
        key = mmap_key(DURATION, DURATION + suffix, [*labels], [*labels.values()], DURATION_HELP)
        return _cell(_durations, key)

    return [*(cell("_bucket", le=str(bound)) for bound in (*BUCKETS, "+Inf")), cell("_sum")]


def observe(method: str, route: str, status: str | int, seconds: float) -> None:
    cells = _series(method if method in METHODS else "other", route, status)
    cells[bisect_left(BUCKETS, seconds)][0] += 1
    if seconds > 0:  # the clock may have been set back
        cells[-1][0] += seconds
