"""What is known of one user, and how its requests find that."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol

import gevent

from headroom.engine.recorder import Recorder, Slot, is_outage
from headroom.engine.schedule.pool import Pool
from headroom.engine.schedule.survey import Journey


class Pacer(Protocol):
    """What a user needs of its run."""

    over: bool
    recorder: Recorder
    outcomes: Any

    def now(self) -> float: ...

    def claim(self, state: "UserState", route: str) -> tuple[int, Slot]: ...

    def user_raised(self, state: "UserState", error: BaseException) -> None: ...


@dataclass(eq=False)
class UserState:
    """One user's state, shared with any greenlets that its tasks spawn."""

    run: Pacer
    pool: Pool
    journey: Journey
    starting: bool = True
    paced: bool = False
    saw_outage: bool = False
    task_sets: set[type] = field(default_factory=set)
    task: Hashable = None
    greenlet: Any = None
    downloads: set[Any] = field(default_factory=set)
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

    def take_turn(self, route: str) -> tuple[int, Slot]:
        """Returns when its next request is due, and counts that as a step of its journey."""
        asked_after = self.run.now() - self.journey.began
        ticket, slot = self.run.claim(self, route)
        journey, now = self.journey, self.run.now()
        if journey.requests:
            journey.waited += now - journey.began - asked_after
        else:
            journey.began, journey.task = now - asked_after, self.task
            self.pool.survey.start(journey)
        journey.requests += 1
        return ticket, slot

    def end_journey(self) -> None:
        """One that has sent nothing yet goes on instead."""
        if self.journey.requests:
            now = self.run.now()
            self.pool.survey.end(self.journey, now)
            self.journey = Journey(now)


def current_state() -> UserState | None:
    shared = getattr(gevent.getcurrent(), "spawn_tree_locals", None)
    return shared.get("headroom_user") if shared else None
