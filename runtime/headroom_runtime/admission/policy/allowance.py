"""How far past its limit a wait may go, because refusing it would make no room.

That is so after a stall, for as long as the queue gets no worse, and in a burst that is clearing.
"""

from math import inf

LOWEST_LIMIT = 2.0  # one that has been lowered from the default is meant as a deadline
SHORTEST_STALL = 0.5  # of the limit
LOOK_EVERY = 1.0  # and no oftener, as those whom a stall held up arrive in any order


class Allowance:
    longest = 20.0  # of any wait; a worker takes it from its plan

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.is_strict = not LOWEST_LIMIT <= limit < inf
        self._extra = self._longest_wait = 0.0
        self._next_look = self._started_at = self._peak_at = -inf
        self._peak = 0

    def grant(self, seconds: float, now: float) -> None:
        """Grants do not add up, or a flood of long handlers would never be refused."""
        self._extra, self._next_look = max(self._extra, seconds), now + LOOK_EVERY
        self._longest_wait = self._extra

    def note_stall(self, seconds: float, now: float) -> None:
        if not self.is_strict and seconds > self.limit * SHORTEST_STALL:
            self.grant(min(seconds, self.longest - self.limit), now)

    def note_join(self, queued: int, now: float) -> None:
        is_first = queued == 1
        if is_first and now > self._next_look:
            self._extra = 0
        if is_first or queued >= self._peak or now > self._peak_at + self.longest:
            self._peak, self._peak_at = queued, now

    def note_start(self, waited: float, now: float) -> None:
        self._started_at, self._longest_wait = now, max(self._longest_wait, waited)
        if now > self._next_look:
            self._extra = min(self._extra, self._longest_wait)
            self._longest_wait, self._next_look = 0, now + LOOK_EVERY

    def deadline(self, since: float, queued: int) -> float:
        usual = since + self.limit + self._extra
        if self.is_strict:
            return usual
        # Until when the queue is ahead of one that would take `longest` to clear from its peak.
        ahead_until = self._peak_at + self.longest * (1 - queued / self._peak) - self.limit / 2
        return max(usual, min(ahead_until, self._started_at + self.limit))
