"""How many queued requests may start.

A handler that waits first and works later is cheap to start. Start a whole queue of those, and
their work falls due together, in one turn of the loop that holds up every reply and probe. So once
turns have been long, one may start for each that ends, and more only as idle time allows.
"""

from math import exp, inf

LONG_TURN = 0.05
LONG_IDLE, IDLE_MEMORY = 0.2, 5.0  # after a shorter wait, large batches would only slow the replies
MEMORY = 2.0  # seconds, for the cost of a request
# Seconds of work that may start together. More keeps the loop busier, which a long queue needs.
BURST, BURST_OF_WAIT = 0.25, 1 / 3


class Pacer:
    def __init__(self, now: float) -> None:
        self.credit = inf  # starts
        self._seen_at = self._due_at = now
        self.long_turn_at = self._idled_at = -inf
        self._started = self._ended = 0
        self._recent_starts = self._recent_lateness = 0.0

    def expect_turn(self, at: float) -> None:
        self._due_at = min(self._due_at, at)

    def batch(self, usual: int) -> int:
        """How many may start in this turn.

        If the loop has been idle for want of credit, its handlers wait before they work. With only
        a few starts between two long turns, it would be idle again when those should resume.
        """
        has_idled = self._seen_at - self._idled_at < IDLE_MEMORY and self.credit < inf
        return max(usual, int(self.credit)) if has_idled else usual

    def note_turn(self, now: float, started: int, ended: int, waited: float) -> None:
        """The loop has come round. The counts are totals, and `waited` is the longest wait."""
        elapsed = now - self._seen_at
        late = min(max(now - self._due_at, 0), elapsed)
        # One handler alone, or a pause of many seconds, says nothing of what requests cost.
        is_long = late > LONG_TURN and started - self._ended > 1
        self.long_turn_at = now if is_long else self.long_turn_at
        if self.credit < 1 and now - self.long_turn_at > LONG_IDLE:
            self._idled_at = now
        fade = exp(-min(elapsed, 1) / MEMORY)
        self._recent_starts = self._recent_starts * fade + started - self._started
        self._recent_lateness = self._recent_lateness * fade + min(late, MEMORY) * is_long
        if self._recent_lateness < LONG_TURN:
            self.credit = inf
        else:
            # Requests that a second of long turns gets through.
            rate = max(self._recent_starts, 1) / self._recent_lateness
            earned = ended - self._ended + (elapsed - late) * rate
            burst = max(BURST, waited * BURST_OF_WAIT) * rate
            self.credit = min(self.credit + earned, max(burst, 2))
        self._seen_at, self._due_at, self._started, self._ended = now, inf, started, ended
