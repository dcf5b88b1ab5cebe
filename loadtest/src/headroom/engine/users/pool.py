"""The users of one class, and the slots that they share."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import gevent
from locust import User
from locust.env import Environment

from headroom.engine.recorder import Recorder, Slot, is_outage
from headroom.load import machine
from headroom.wire.messages import Job

# A class with a fixed_count gets the share that it would have in a crowd of this many users.
CROWD = 100
_FIRST_USERS = (2, 50)
_USERS_AT_ONCE = 25
_USER_CAP = (2_000, 10_000)
_SPARE_FILES = 100


def shares(classes: list[type[User]]) -> list[float]:
    """Each class's part of the requests."""
    weights = sum(cls.weight for cls in classes if not cls.fixed_count)
    rest = max(CROWD - sum(cls.fixed_count for cls in classes), 1)
    parts = [cls.fixed_count or rest * cls.weight / weights for cls in classes]
    return [part / sum(parts) for part in parts]


def caps(environment: Environment, job: Job) -> list[int]:
    """The most users of each class that one process may have."""
    # Twice what replies at the latency limit would keep busy, so a full pool means a slow server.
    least, most = _USER_CAP
    wanted = min(max(2 * job.rate / len(job.workers) * job.slowest_allowed, least), most)
    if asked := getattr(environment.parsed_options, "headroom_users", None):
        wanted = asked / len(job.workers)
    cap = min(wanted, machine.raise_open_files_limit() - _SPARE_FILES)
    return [max(math.ceil(cap * share), 2) for share in shares(environment.user_classes)]


@dataclass
class Pool:
    """A free user claims the next slot and sleeps until it is due, so users take turns.

    Each class has its own slots. With shared ones, quick classes would take over the share of
    slow ones just when the server struggles with those.
    """

    user_class: type[User]
    rate: float
    slots: Iterator[float]
    cap: int
    users: int = 0
    starting: int = 0
    waiting_for_server: int = 0
    next_due: float = field(init=False)

    def __post_init__(self) -> None:
        self.next_due = next(self.slots, math.inf)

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
        return min(max(math.ceil(self.rate * 0.05), least), most, self.cap)

    def users_lacking(self, until: float) -> int:
        """How many to add so that the slots before this time are claimed."""
        if self.next_due > until:
            return 0
        # At most a second's worth log in at a time, or a slow login would become a stampede.
        unclaimed = math.ceil(min(until - self.next_due, 1) * self.rate)
        return max(0, min(unclaimed - self.starting, self.cap - self.users, _USERS_AT_ONCE))


class Pacer(Protocol):
    """What a user needs of its run."""

    over: bool
    recorder: Recorder

    def claim(self, state: "UserState", route: str) -> tuple[int, Slot]: ...

    def answer(self, state: "UserState", slot: Slot, reply: Any) -> None: ...

    def report(self, ticket: int, reply: Any, error: BaseException | None) -> bool: ...

    def user_raised(self, state: "UserState", error: BaseException) -> None: ...


@dataclass
class UserState:
    """One user's state, shared with any greenlets that its tasks spawn."""

    run: Pacer
    pool: Pool
    starting: bool = True
    paced: bool = False
    saw_outage: bool = False
    task_sets: set[type] = field(default_factory=set)
    # What it did lately, in case its code raises.
    has_begun: bool = False
    route: str = ""
    reply: Any = None
    redirect: str | None = None
    failed_slot: Slot | None = None
    has_excuse: bool = False

    def note_failure(self, slot: Slot) -> None:
        """A failed request excuses one exception, if that comes before the next request."""
        self.failed_slot, self.has_excuse = slot, True
        self.saw_outage |= is_outage(slot.status)

    def make_current(self) -> None:
        gevent.getcurrent().spawn_tree_locals = {"headroom_user": self}

    def finish_starting(self) -> None:
        if self.starting:
            self.starting = False
            self.pool.starting -= 1

    def unpaced(self, on_start: Callable[[], Any]) -> None:
        self.paced = False
        try:
            on_start()
        finally:
            self.paced = True


def current_state() -> UserState | None:
    shared = getattr(gevent.getcurrent(), "spawn_tree_locals", None)
    return shared.get("headroom_user") if shared else None
