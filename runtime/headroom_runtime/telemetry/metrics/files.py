"""Names for the workers' metric files, which prometheus_client would name by process id.

A scrape reads every file ever made. So a new worker takes over the files of a dead one, and a
thousand reloads leave no more files than one. A lock says whose files are in use.
"""

import fcntl
import os
from pathlib import Path

# What the workers write and the exporter reads.
DURATION = "http_request_duration_seconds"
IN_FLIGHT = "http_requests_in_flight"
STREAMS = "http_streams_open"
WEBSOCKETS = "http_websockets_open"
BODY_BYTES = "http_request_bodies_bytes"
MEASURED = "http_requests_measured"
COST = "http_request_cost_seconds"
HELD = "http_request_held_seconds"
QUERIES = "http_request_queries"
WORKER_CPU = "worker_cpu_seconds"
WORKER_MEMORY = "worker_memory_bytes"
HEARTBEAT = "worker_heartbeat"  # not exported: when a worker's loop last ran
UNMATCHED = "unmatched"  # the route's label, for a request that has reached none


def claim(folder: Path) -> str:
    """Take the first free name, for as long as this process lives."""
    number = 0
    while (lock := _take(folder, f"w{number}")) is None:
        number += 1
    # A forked child would hold the lock too, and keep a dead worker's requests in flight.
    os.register_at_fork(after_in_child=os.fdopen(lock, "rb", 0).close)
    return f"w{number}"


def forget_dead_workers(folder: Path) -> None:
    for path in folder.glob("*.lock"):
        if (lock := _take(folder, path.stem)) is not None:
            os.close(lock)


def _take(folder: Path, name: str) -> int | None:
    lock = os.open(folder / f"{name}.lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    # Counts carry on; what the last owner had in flight does not.
    for gauges in folder.glob(f"gauge_live*_{name}.db"):
        gauges.unlink()
    return lock
