"""The handlers that are running, and the limits that they count towards.

nginx counts a request only until its 504 or its hang-up, and the handler may go on long after.
So the workers count too, in memory that they share.
"""

import mmap
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from time import monotonic

from headroom_runtime.admission.pools import Handler
from headroom_runtime.rundir import COUNTS_ROW_SIZE

# A handler's reply reaches its client before its place is free, and long before on a busy machine.
SHORT_PAUSES, LONG_PAUSE, LONGEST_FOR_A_PLACE = (0, 0.002, 0.01, 0.04), 0.05, 2.0
STILL_FULL_FOR = 5.0  # after a wait in vain, only the short pauses are worth it
# To count every request in shared memory costs 1%. Far below a large limit, once a beat is enough.
LARGE_LIMIT, FAR_BELOW = 1024, 0.75
CELL = 8
MARKS_SIZE = COUNTS_ROW_SIZE - CELL


def mark_of(kind: str, name: str) -> bytes:
    return blake2b(name.encode(), digest_size=CELL, person=kind.encode()).digest()


class SharedCounts:
    """Each worker writes its total, and marks: of routes' limits, and of overloaded queues."""

    def __init__(self, path: Path | None = None, slot: int = 0) -> None:
        """With no path, no other worker counts or is counted."""
        shared = memoryview(bytearray(COUNTS_ROW_SIZE))
        if path:
            with path.open("r+b") as file:
                shared = memoryview(mmap.mmap(file.fileno(), 0))
        marks_start = len(shared) // COUNTS_ROW_SIZE * CELL
        self.totals, self.marks = shared[:marks_start].cast("q"), shared[marks_start:]
        self.own_total = self.totals[slot : slot + 1]
        self.own_marks = self.marks[slot * MARKS_SIZE :][:MARKS_SIZE]

    def write_marks(self, marks: Iterable[bytes]) -> None:
        self.own_marks[:] = b"".join(marks).ljust(MARKS_SIZE, b"\0")[:MARKS_SIZE]

    def count(self, mark: bytes) -> int:
        return self.marks.tobytes().count(mark)

    def clear(self) -> None:
        self.own_total[0] = 0
        self.write_marks(())


class Limits:
    def __init__(self, max_in_flight: int) -> None:
        self.max_in_flight, self.started = max_in_flight, 0
        self.shared = SharedCounts()  # really shared only while the worker has its slot
        self.running: set[Handler] = set()
        self.limited: dict[Handler, tuple[bytes, int]] = {}  # with its route's mark and limit
        self.overloaded: list[bytes] = []  # see siblings.py
        self.full_until = 0.0
        self.unchecked = 0  # this many may run without a look at the other workers
        self.unstarted = 0  # let out of the loop's queue, but then refused, or left by a client

    def counts(self) -> tuple[int, int]:
        passed = self.started + self.unstarted
        return passed, passed - len(self.running)

    def begin(self, handler: Handler) -> bool:
        running = self.running
        running.add(handler)
        if len(running) > self.unchecked:
            self.shared.own_total[0] = len(running)  # first, so two workers cannot both get in
            if sum(self.shared.totals) > self.max_in_flight:
                self.end(handler)
                return False
        self.started += 1
        return True

    def try_to_begin(self, handler: Handler, route_limit: str) -> str:
        """Gives the limit that is full, if any. nginx writes a route's limit like "4 reports"."""
        limit, _, route = route_limit.partition(" ")
        if route:
            mark = mark_of("route", route)
            self.limited[handler] = mark, int(limit)
            self.publish()
            if self.shared.count(mark) > int(limit):
                self.end(handler)
                return "route"
        return "" if self.begin(handler) else "in_flight"

    def pauses(self, time_left: float) -> Iterator[float]:
        """How long to wait before each try."""
        give_up_at = monotonic() + min(LONGEST_FOR_A_PLACE, time_left / 4)
        yield from SHORT_PAUSES
        while self.full_until < monotonic() < give_up_at:
            yield LONG_PAUSE
        self.full_until = monotonic() + STILL_FULL_FOR

    def end(self, handler: Handler) -> None:
        self.running.discard(handler)
        if len(self.running) >= self.unchecked:
            self.shared.own_total[0] = len(self.running)
        if handler in self.limited:
            del self.limited[handler]
            self.publish()

    def beat(self) -> None:
        shared, far_below = self.shared, self.max_in_flight * FAR_BELOW
        shared.own_total[0] = len(self.running)
        is_roomy = self.max_in_flight >= LARGE_LIMIT and sum(shared.totals) < far_below
        self.unchecked = int(far_below / len(shared.totals)) if is_roomy else 0

    def publish(self) -> None:
        self.shared.write_marks([*self.overloaded, *(mark for mark, _ in self.limited.values())])
