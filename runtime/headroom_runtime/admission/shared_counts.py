"""How many handlers the workers are running, in memory that they share.

nginx counts a request only until its 504 or its hang-up, and the handler may go on long after.
Each worker writes its own row alone: its total, and a mark for each handler under a route's limit.
"""

import mmap
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path

CELL, MARKS = 8, 1024


def size(workers: int) -> int:
    return workers * CELL * (1 + MARKS)


def mark_of(route: bytes) -> bytes:
    return blake2b(route, digest_size=CELL).digest()


class Places:
    def __init__(self, path: Path | None = None, workers: int = 1, slot: int = 0) -> None:
        """With no path, no other worker counts or is counted."""
        shared = memoryview(bytearray(0 if path else size(workers)))
        if path:
            with path.open("r+b") as file:
                shared = memoryview(mmap.mmap(file.fileno(), 0))
        self.totals, self.marks = shared[: workers * CELL].cast("q"), shared[workers * CELL :]
        self.own_total = self.totals[slot : slot + 1]
        self.own_marks = self.marks[slot * MARKS * CELL :][: MARKS * CELL]

    def write_marks(self, marks: Iterable[bytes]) -> None:
        self.own_marks[:] = b"".join(marks).ljust(MARKS * CELL, b"\0")[: MARKS * CELL]

    def count(self, mark: bytes) -> int:
        return self.marks.tobytes().count(mark)

    def clear(self) -> None:
        self.own_total[0] = 0
        self.write_marks(())
