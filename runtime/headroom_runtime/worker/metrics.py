"""The request metrics. Import this before the app, so that the app's own share the files."""

import os

from prometheus_client import Gauge, Histogram, values

from headroom_runtime.metric_files import claim
from headroom_runtime.rundir import RunDir

_name, _pid = claim(RunDir.inherited().metrics), os.getpid()
# A process that the app forks must not write to the worker's files.
values.ValueClass = values.MultiProcessValue(  # type: ignore[no-untyped-call]
    lambda: _name if os.getpid() == _pid else os.getpid()
)

# Labels come from fixed sets, or a scanner could add a series with every request.
METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
UNMATCHED = "unmatched"

IN_FLIGHT = Gauge(
    "http_requests_in_flight", "Requests that workers hold", multiprocess_mode="livesum"
)
DURATION = Histogram(
    "http_request_duration_seconds",
    "From nginx passing a request on, through its wait for a worker, to the end of the reply",
    ("method", "route", "status"),
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)
_series: dict[tuple[str, str, str | int], Histogram] = {}


def observe(method: str, route: str, status: str | int, seconds: float) -> None:
    key = (method if method in METHODS else "other", route, status)
    if (series := _series.get(key)) is None:  # `labels` takes a lock, and checks its arguments
        series = _series[key] = DURATION.labels(*key)
    series.observe(max(seconds, 0))
