"""Count how often each request in flight has been started, in memory that all workers share.

When a worker dies, nginx sends its requests to the others, and puts no limit on the tries that
use a kept-alive connection. Without this count, one fatal request would end every worker.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

# A cell holds a number made from nginx's token for a request: positive in its first run, negative
# in its second. The number also picks a bucket of cells, so no lock is needed to find a free one.
BUCKET, KEYS = 8, 2**63 - 25  # a prime, so that every byte counts
LONGEST_WAIT_FOR_TURN, LOOK_EVERY = 1.0, 0.02


class Attempts:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self.cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.buckets = len(self.cells) // BUCKET
        self.second_runs: set[int] = set()

    def begin(self, token: bytes) -> tuple[int, bool]:
        """The request's cell, and whether a worker has died while running it."""
        key = int.from_bytes(token) % KEYS
        first = key % self.buckets * BUCKET
        bucket = self.cells[first : first + BUCKET].tolist()
        if any(bucket):
            for mark in (key, -key):
                if mark in bucket:
                    return first + bucket.index(mark), True
            # It can fill up only with requests that died with their worker, and never came back.
            first += bucket.index(0) if 0 in bucket else key // self.buckets % BUCKET
        self.cells[first] = key
        return first, False

    def has_begun(self, token: bytes) -> bool:
        key = int.from_bytes(token) % KEYS
        first = key % self.buckets * BUCKET
        return key in map(abs, self.cells[first : first + BUCKET])

    def has_begun_twice(self, cell: int) -> bool:
        return self.cells[cell] < 0

    def begin_again(self, cell: int) -> Iterator[float]:
        """Yields times to sleep. Second runs take turns, or the fatal one would end the rest."""
        turn_by = monotonic() + LONGEST_WAIT_FOR_TURN
        while self.second_runs and monotonic() < turn_by:
            yield LOOK_EVERY
        self.second_runs.add(cell)
        self.cells[cell] = -self.cells[cell]

    def end(self, cell: int) -> None:
        self.cells[cell] = 0
        if self.second_runs:
            self.second_runs.discard(cell)
