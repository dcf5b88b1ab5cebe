"""Count how often each request in flight has been started, in memory that all workers share.

When a worker dies, nginx sends its requests to the others, and puts no limit on the tries that
use a kept-alive connection. Without this count, one fatal request would end every worker.
"""

import logging
import mmap
from collections.abc import Iterator
from time import monotonic

from headroom_runtime.rundir import RunDir

log = logging.getLogger("worker")

# A cell holds a number made from nginx's token for a request: positive in its first run, negative
# in its second. The number also picks a bucket of cells, so no lock is needed to find a free one.
BUCKET, KEYS = 8, 2**63 - 25  # a prime, so that every byte counts
LONGEST_WAIT_FOR_TURN = 1.0

with RunDir.inherited().attempts.open("r+b") as _file:
    _cells = memoryview(mmap.mmap(_file.fileno(), 0)).cast("q")
_buckets = len(_cells) // BUCKET
_second_runs: set[int] = set()


def begin(token: bytes) -> tuple[int, bool]:
    """The request's cell, and whether a worker has died while running it."""
    key = int.from_bytes(token) % KEYS
    first = key % _buckets * BUCKET
    bucket = _cells[first : first + BUCKET].tolist()
    if any(bucket):
        for mark in (key, -key):
            if mark in bucket:
                return first + bucket.index(mark), True
        # It can fill up only with requests that died with their worker, and never came back.
        first += bucket.index(0) if 0 in bucket else key // _buckets % BUCKET
    _cells[first] = key
    return first, False


def has_begun(token: bytes) -> bool:
    key = int.from_bytes(token) % KEYS
    first = key % _buckets * BUCKET
    return key in map(abs, _cells[first : first + BUCKET])


def end(cell: int) -> None:
    _cells[cell] = 0
    if _second_runs:
        _second_runs.discard(cell)


def is_spent(cell: int, method: str, path: str) -> bool:
    if _cells[cell] >= 0:
        return False
    log.error("%s %s was running in two workers that died, and is not run again", method, path)
    return True


def begin_again(cell: int) -> Iterator[float]:
    """Yields times to sleep. Second runs take turns, or the fatal one would end the others too."""
    turn_by = monotonic() + LONGEST_WAIT_FOR_TURN
    while _second_runs and monotonic() < turn_by:
        yield 0.02
    _second_runs.add(cell)
    _cells[cell] = -_cells[cell]
