"""The queue for a worker's event loop. An adapter calls `turn`, and then `next`, on its turns."""

from collections.abc import Callable
from math import inf
from typing import Generic

from headroom_runtime.admission.policy.pacer import Pacer
from headroom_runtime.admission.policy.shedder import SHORT_WAIT, Shedder, Waiter

BEAT = 0.1
PAUSE = 0.005
# The pacer may be wrong, after a stall. On a quiet loop it must not be what causes a first refusal.
NEARLY_OUT_OF_TIME, QUIET_AFTER = 0.15, 0.25  # a share of the limit, and seconds


class LoopQueue(Generic[Waiter]):
    def __init__(
        self, limit: float, clock: Callable[[], float], counts: Callable[[], tuple[int, int]]
    ) -> None:
        """`counts` gives how many requests have started, and how many of those have ended."""
        self.clock, self.counts = clock, counts
        self.shedder, self.pacer = Shedder[Waiter](limit, is_paced=True), Pacer(clock())
        self.waiting = self.shedder.waiting
        self.must_join = False  # even for a request that has only just arrived
        self.looked_at = inf

    def join(self, waiter: Waiter, waited: float) -> None:
        now = self.clock()
        self.shedder.join(waiter, now - waited, now)
        self.must_join = True

    def beat(self) -> None:
        """Call every BEAT seconds, so that long turns are noticed while nothing queues."""
        self.turn()
        self.pacer.expect_turn(self.clock() + (PAUSE if self.waiting else BEAT))

    def turn(self) -> None:
        now, shedder = self.look(), self.shedder
        shedder.review(now)
        if shedder.limit < inf:
            longest = SHORT_WAIT if shedder.is_shedding else shedder.limit
            waited = min(shedder.longest_wait(now), longest)
            self.pacer.note_turn(now, *self.counts(), waited)
        self.must_join = bool(self.waiting) or shedder.is_shedding

    def next(self) -> tuple[Waiter, bool] | None:
        """The next in the queue and whether it may start, unless it has to go on waiting."""
        now, shedder = self.look(), self.shedder
        if (waiter := shedder.overdue(now)) is not None:
            shedder.refuse(waiter, now)
            return waiter, False
        if not (self.waiting and self._may_start(now)):
            return None
        self.pacer.credit = max(self.pacer.credit - 1, 0)
        shedder.start(waiter := shedder.next_up(), now)
        return waiter, True

    def pause(self) -> float | None:
        """Seconds until the next turn is wanted, or None if the queue is empty."""
        now = self.clock()
        if not self.waiting:
            self.must_join = self.shedder.is_shedding
            self.pacer.expect_turn(now + BEAT)
            return None
        seconds = 0 if self._may_start(now) else PAUSE
        self.pacer.expect_turn(now + seconds)
        return seconds

    def look(self) -> float:
        """At the clock. Beats come often, so a long gap is a stall, wherever in a turn it fell."""
        now = self.clock()
        if not self.shedder.is_shedding:
            self.shedder.allowance.note_stall(now - self.looked_at, now)
        self.looked_at = now
        return now

    def _may_start(self, now: float) -> bool:
        if self.pacer.credit >= 1:
            return True
        shedder = self.shedder
        if shedder.is_shedding or now - self.pacer.long_turn_at < QUIET_AFTER:
            return False
        return shedder.deadline(shedder.next_up()) - now < shedder.limit * NEARLY_OUT_OF_TIME
