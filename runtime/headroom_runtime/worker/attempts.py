"""Count how often each request in flight has been started, in memory that all workers share.

When a worker dies, nginx sends its requests to the others, and puts no limit on the tries that
use a kept-alive connection. Without this count, one fatal request would end every worker.
"""

import logging
import mmap
from secrets import token_hex
from time import monotonic
from zlib import crc32

from headroom_runtime.rundir import RunDir

log = logging.getLogger("worker")

MOST_RUNS = 2
# A cell is the start of nginx's token for a request, then its count. A token picks one bucket.
CELL, BUCKET = 32, 256
FREE = bytes(CELL)
LONGEST_WAIT_FOR_TURN = 1.0

with RunDir.inherited().attempts.open("r+b") as _file:
    _table = mmap.mmap(_file.fileno(), 0)
_buckets = len(_table) // BUCKET
_repeats: set[int] = set()


class Attempt:
    """`runs` is how many workers have died while they ran this request."""

    __slots__ = ("bucket", "cell", "key", "runs", "turn_by")

    def __init__(self, token: bytes) -> None:
        self.key = key = (token or token_hex(16).encode())[: CELL - 1]
        self.bucket = bucket = crc32(key) % _buckets * BUCKET
        self.cell = _table.find(key, bucket, bucket + BUCKET)
        self.runs = 0
        if self.cell >= 0:
            self.runs = _table[self.cell + CELL - 1]
            self.turn_by = monotonic() + LONGEST_WAIT_FOR_TURN

    def refuse(self, method: str, path: str) -> bool:
        """True if it has had all its runs."""
        if self.runs < MOST_RUNS:
            return False
        log.error("%s %s was running in two workers that died, and is not run again", method, path)
        self.end()
        return True

    def must_wait(self) -> bool:
        """Second runs take turns, so that the fatal one does not end the others as well."""
        return bool(_repeats) and monotonic() < self.turn_by

    def begin(self) -> None:
        if self.runs:
            _repeats.add(self.cell)
            _table[self.cell + CELL - 1] = self.runs + 1
            return
        cell = _table.find(FREE, self.bucket, self.bucket + BUCKET)
        if cell < 0:  # full of requests that died with their worker, and never came back
            cell = self.bucket + self.key[0] * CELL % BUCKET
        _table[cell : cell + CELL] = self.key + b"\1"
        self.cell = cell

    def end(self) -> None:
        _table[self.cell : self.cell + CELL] = FREE
        if self.runs:
            _repeats.discard(self.cell)
