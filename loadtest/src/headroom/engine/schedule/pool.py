"""The users of one class, and the slots that they share."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from headroom.engine.schedule.survey import Survey

_FIRST_USERS = (2, 50)
_USERS_AT_ONCE = 25


@dataclass(eq=False)
class Pool:
    """A free user claims the next slot and sleeps until it is due, so users take turns.

    Each class has its own slots. With shared ones, quick classes would take over the share of
    slow ones just when the server struggles with those.
    """

    user_class: Any
    survey: Survey
    rate: float
    most_waiting: int
    """For the server. Users that sleep, or follow a stream, count only towards `most_users`."""
    most_users: int
    least_users: int = 0
    users: int = 0
    starting: int = 0
    waiting_for_server: int = 0
    following_streams: int = 0
    next_due: float = math.inf
    slots: Iterator[float] = iter(())  # noqa: RUF009

    def follow(self, slots: Iterable[float]) -> None:
        self.slots = iter(slots)
        self.claim()

    def claim(self) -> float:
        due, self.next_due = self.next_due, next(self.slots, math.inf)
        return due

    def skip(self, before: float) -> int:
        skipped = 0
        while self.next_due < before:
            self.claim()
            skipped += 1
        return skipped

    def end_at(self, end: float) -> None:
        self.slots = itertools.takewhile(lambda due: due < end, self.slots)
        if self.next_due >= end:
            self.next_due = math.inf

    def first_users(self) -> int:
        """Few, so that each gets turns enough to reach the later steps of its journey."""
        least, most = _FIRST_USERS
        return min(max(math.ceil(self.rate * 0.05), least, self.least_users), most, self.room)

    @property
    def room(self) -> int:
        waiting = max(self.waiting_for_server - self.following_streams, 0)
        return min(self.most_waiting - waiting, self.most_users - self.users)

    def users_lacking(self, until: float) -> int:
        """How many to add so that the slots before this time are claimed."""
        if self.next_due > until:
            return 0
        # At most a second's worth log in at a time, or a slow login would become a stampede.
        unclaimed = math.ceil(min(until - self.next_due, 1) * self.rate)
        return max(0, min(unclaimed - self.starting, self.room, _USERS_AT_ONCE))
