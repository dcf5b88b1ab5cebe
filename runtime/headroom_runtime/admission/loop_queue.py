"""The queue for a worker's event loop. An adapter calls `turn`, and then `next`, on its turns."""

from collections import deque
from collections.abc import Callable
from math import inf
from typing import Generic, TypeVar

from headroom_runtime.admission.pacer import Pacer
from headroom_runtime.admission.shedder import Shedder

Waiter = TypeVar("Waiter")

BEAT = 0.1
PAUSE = 0.005
# The pacer may be wrong, after a stall. On a quiet loop it must not be what causes a first refusal.
NEARLY_OUT_OF_TIME, QUIET_AFTER = 0.85, 0.25


class LoopQueue(Generic[Waiter]):
    def __init__(
        self, limit: float, clock: Callable[[], float], counts: Callable[[], tuple[int, int]]
    ) -> None:
        """`counts` gives how many requests have started, and how many of those have ended."""
        self.clock, self.counts = clock, counts
        self.shedder, self.pacer = Shedder(limit, calm_ratio=1), Pacer(clock())
        self.waiting: deque[tuple[float, Waiter]] = deque()
        self.must_join = False  # even for a request that has only just arrived

    def join(self, waiter: Waiter, waited: float) -> None:
        self.waiting.append((self.clock() - waited, waiter))
        self.must_join = True

    def beat(self) -> None:
        """Call every BEAT seconds, so that long turns are noticed while nothing queues."""
        self.turn()
        self.pacer.expect_turn(self.clock() + (PAUSE if self.waiting else BEAT))

    def turn(self) -> None:
        now = self.clock()
        if self.shedder.limit < inf:
            waited = (
                min(now - self.waiting[0][0], self.shedder.allowed_wait(now)) if self.waiting else 0
            )
            self.pacer.note_turn(now, *self.counts(), waited)
        self.must_join = bool(self.waiting) or self.shedder.is_shedding(now)

    def next(self) -> tuple[Waiter, bool] | None:
        """The first in the queue and whether it may start, unless it has to go on waiting."""
        if not self.waiting:
            return None
        now = self.clock()
        waited = now - self.waiting[0][0]
        if is_refused := waited > self.shedder.allowed_wait(now):
            self.shedder.note_refusal(now)
        elif self._may_start(now):
            self.pacer.credit = max(self.pacer.credit - 1, 0)
            self.shedder.note_start(waited, now)
        else:
            return None
        return self.waiting.popleft()[1], not is_refused

    def pause(self) -> float | None:
        """Seconds until the next turn is wanted, or None if the queue is empty."""
        now = self.clock()
        if not self.waiting:
            self.must_join = self.shedder.is_shedding(now)
            self.pacer.expect_turn(now + BEAT)
            return None
        seconds = 0 if self._may_start(now) else PAUSE
        self.pacer.expect_turn(now + seconds)
        return seconds

    def _may_start(self, now: float) -> bool:
        return self.pacer.credit >= 1 or (
            now - self.waiting[0][0] > self.shedder.limit * NEARLY_OUT_OF_TIME
            and now - self.pacer.long_turn_at > QUIET_AFTER
        )
