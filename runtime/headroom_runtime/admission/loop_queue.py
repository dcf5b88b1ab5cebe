"""The queue for a worker's event loop. An adapter calls `turn`, and then `next`, on its turns."""

from collections import deque
from collections.abc import Callable
from math import inf
from typing import Generic, TypeVar

from headroom_runtime.admission.pace import Pace
from headroom_runtime.admission.shedder import Patience

Ticket = TypeVar("Ticket")

BEAT = 0.1
PAUSE = 0.005
# The pace may be wrong, after a stall. On a quiet loop it must not be what causes a first refusal.
NEARLY_OUT_OF_TIME, QUIET_AFTER = 0.85, 0.25


class Door(Generic[Ticket]):
    def __init__(
        self, limit: float, clock: Callable[[], float], counts: Callable[[], tuple[int, int]]
    ) -> None:
        """`counts` gives how many requests have started, and how many of those have ended."""
        self.clock, self.counts = clock, counts
        self.patience, self.pace = Patience(limit, excuse=1), Pace(clock())
        self.waiting: deque[tuple[float, Ticket]] = deque()
        self.is_shut = False  # even a request that has only just arrived must `join`

    def join(self, ticket: Ticket, waited: float) -> None:
        self.waiting.append((self.clock() - waited, ticket))
        self.is_shut = True

    def beat(self) -> None:
        """Call every BEAT seconds, so that long turns are noticed while nothing queues."""
        self.turn()
        self.pace.expect_turn(self.clock() + (PAUSE if self.waiting else BEAT))

    def turn(self) -> None:
        now = self.clock()
        if self.patience.limit < inf:
            waited = (
                min(now - self.waiting[0][0], self.patience.allowed(now)) if self.waiting else 0
            )
            self.pace.note_turn(now, *self.counts(), waited)
        self.is_shut = bool(self.waiting) or self.patience.is_shedding(now)

    def next(self) -> tuple[Ticket, bool] | None:
        """The first in the queue and whether it may start, unless it has to go on waiting."""
        if not self.waiting:
            return None
        now = self.clock()
        waited = now - self.waiting[0][0]
        if is_refused := waited > self.patience.allowed(now):
            self.patience.note_refusal(now)
        elif self._may_start(now):
            self.pace.credit = max(self.pace.credit - 1, 0)
            self.patience.note_start(waited, now)
        else:
            return None
        return self.waiting.popleft()[1], not is_refused

    def pause(self) -> float | None:
        """Seconds until the next turn is wanted, or None if the queue is empty."""
        now = self.clock()
        if not self.waiting:
            self.is_shut = self.patience.is_shedding(now)
            self.pace.expect_turn(now + BEAT)
            return None
        seconds = 0 if self._may_start(now) else PAUSE
        self.pace.expect_turn(now + seconds)
        return seconds

    def _may_start(self, now: float) -> bool:
        return self.pace.credit >= 1 or (
            now - self.waiting[0][0] > self.patience.limit * NEARLY_OUT_OF_TIME
            and now - self.pace.long_turn_at > QUIET_AFTER
        )
