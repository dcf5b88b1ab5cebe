"""Free the large bodies that failed requests leave behind.

An exception's traceback is usually in a reference cycle, and holds all that its request had in
memory. Python's collector counts objects, not bytes, so it would let dozens of those pile up.
"""

import gc
from time import monotonic
from weakref import WeakKeyDictionary

MOST_BYTES_LEFT = 2**20
# The pause after a collection, as a multiple of the time that it took. It doubles after each one
# that frees no request, since the app may hold them itself, as in a task that it started.
SHORTEST_PAUSE, LONGEST_PAUSE = 10, 1000


class Garbage:
    def __init__(self) -> None:
        self.left = WeakKeyDictionary[object, int]()  # requests that have ended, and still exist
        self.pause, self.not_before = SHORTEST_PAUSE, 0.0

    def note(self, request: object, body_size: int) -> None:
        """Call as a request ends. It costs a collection only if earlier ones are still there."""
        if monotonic() >= self.not_before and sum(self.left.values()) >= MOST_BYTES_LEFT:
            began, count = monotonic(), len(self.left)
            gc.collect()
            has_freed = len(self.left) < count
            self.pause = SHORTEST_PAUSE if has_freed else min(2 * self.pause, LONGEST_PAUSE)
            self.not_before = monotonic() + self.pause * (monotonic() - began)
            self.left.clear()
        self.left[request] = body_size
