"""The one rule of overload: how long a request may wait in a queue.

A long queue is not yet overload, so nothing is refused until a request has waited the whole limit.
From then on only a short wait is allowed, until refusals are no longer needed.
"""

from math import inf

SHORT_WAIT = 0.1
CALM_AFTER = 1.0
# Stalls or bunches that recur also make refusals, and would keep up the short wait for ever. They
# differ from overload in that, between them, many requests start at once.
AT_ONCE = 0.02


class Shedder:
    def __init__(self, limit: float, calm_ratio: float) -> None:
        """Shedding also ends once there are under `calm_ratio` refusals for each start at once."""
        self.limit, self.calm_ratio, self.shedding_until = limit, calm_ratio, -inf
        self._review_at, self._excess = inf, 0.0

    def is_shedding(self, now: float) -> bool:
        return now < self.shedding_until

    def allowed_wait(self, now: float) -> float:
        return min(SHORT_WAIT, self.limit) if self.is_shedding(now) else self.limit

    def note_refusal(self, now: float) -> None:
        if not self.is_shedding(now):
            self._review_at, self._excess = now + CALM_AFTER, 0
        self.shedding_until = now + CALM_AFTER
        self._excess += 1

    def note_start(self, waited: float, now: float) -> None:
        if waited < AT_ONCE and self.is_shedding(now):
            self._excess -= self.calm_ratio
            if now >= self._review_at:
                if self._excess < 0:
                    self.shedding_until = now
                self._review_at, self._excess = now + CALM_AFTER, 0
