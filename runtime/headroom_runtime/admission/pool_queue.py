"""The queue for a pool: of threads, of database connections, or of memory for bodies.

Each route has a lane, with a shedder of its own, and a free place goes to the lane that holds
least. So a route that floods the pool is refused, and the others hardly wait.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from headroom_runtime.admission.policy.shedder import Shedder

# Fair turns are no use if no place ever comes free. So while several routes use a pool of this
# size, its last place is kept for one that has none, unless places are coming back in good time.
SMALLEST_WITH_A_SPARE = 4
SHARED_FOR = 10.0
IN_GOOD_TIME = 0.75  # of the limit
QUICK = 0.5  # what is asked of a route that is being shed, as it would only hold the others up


@dataclass(eq=False, slots=True)
class Ticket:
    route: str = ""
    # A request that is part way through goes first, and is never refused.
    is_committed: bool = False
    holder: object = None
    size: int = 1
    wake: Callable[[], object] | None = None
    since: float = 0.0
    is_admitted: bool | None = None  # None while it waits


@dataclass(eq=False)
class Lane:
    shedder: Shedder[Ticket]  # it holds those that are not committed
    committed: deque[Ticket] = field(default_factory=deque)
    holding: dict[Ticket, None] = field(default_factory=dict)  # oldest first
    held: int = 0
    served_at: float = -inf
    flowing_until: float = -inf

    def waiting(self) -> int:
        return len(self.committed) + len(self.shedder.waiting)


class PoolQueue:
    def __init__(self, size: float, limit: float, clock: Callable[[], float]) -> None:
        self.size, self.clock, self.held = size, clock, 0
        self.lanes = defaultdict[str, Lane](lambda: Lane(Shedder(limit)))
        self.queueing: dict[Lane, None] = {}
        self._last_lane: Lane | None = None
        self._shared_until = -inf

    def enter(self, ticket: Ticket) -> None:
        """If it then waits, call `settle` after `time_left`. In any case, `leave` at the end."""
        lane, ticket.since = self.lanes[ticket.route], self.clock()
        if lane is not self._last_lane:
            self._shared_until = ticket.since + SHARED_FOR if self._last_lane else -inf
            self._last_lane = lane
        if not self.queueing and self.held + ticket.size < self.size:
            lane.shedder.starts += 1
            return self._admit(lane, ticket, ticket.since)
        if ticket.is_committed:
            lane.committed.append(ticket)
        else:
            lane.shedder.review(ticket.since)  # the lane may have been idle
            lane.shedder.join(ticket, ticket.since, ticket.since)
        self.queueing[lane] = None
        self.settle()

    def seize(self, ticket: Ticket) -> None:
        """Give it a place even if there is none, for something that is taking one up anyway."""
        self._admit(self.lanes[ticket.route], ticket, self.clock())

    def leave(self, ticket: Ticket) -> None:
        lane, ticket.wake = self.lanes[ticket.route], None
        if ticket.is_admitted:
            if lane in self.queueing and next(iter(lane.holding)) is ticket:
                self._note_return(lane, ticket)
            del lane.holding[ticket]
            lane.held -= ticket.size
            self.held -= ticket.size
        elif ticket in lane.shedder.waiting:
            del lane.shedder.waiting[ticket]
        elif ticket.is_admitted is None:
            lane.committed.remove(ticket)
        if self.queueing:
            self.settle()

    def time_left(self, ticket: Ticket) -> float:
        shedder = self.lanes[ticket.route].shedder
        return shedder.deadline(ticket) - self.clock() if ticket in shedder.waiting else inf

    def settle(self) -> None:
        """Refuse those who have waited too long, and admit those for whom there is room."""
        now = self.clock()
        for lane in self.queueing:
            shedder = lane.shedder
            while ticket := shedder.overdue(now):
                self.offer_spare(ticket)
                if not ticket.is_admitted:
                    shedder.refuse(ticket, now)
                    _decide(ticket, is_admitted=False)
        while turn := self._whose_turn(now):
            ticket = turn.committed[0] if turn.committed else turn.shedder.next_up()
            if not self._fits(ticket):
                break
            self._start(turn, ticket, now)

    def offer_spare(self, ticket: Ticket) -> None:
        """To one that is out of time, if it waits alone. One request is no flood."""
        lane = self.lanes[ticket.route]
        is_alone = ticket.is_admitted is None and lane.waiting() == 1
        if is_alone and self._fits(ticket) and not lane.shedder.is_shedding:
            self._start(lane, ticket, self.clock())

    def waiting(self) -> int:
        return sum(lane.waiting() for lane in self.queueing)

    def holders(self) -> list[object]:
        return [ticket.holder for lane in self.lanes.values() for ticket in lane.holding]

    def _whose_turn(self, now: float) -> Lane | None:
        self.queueing = {lane: None for lane in self.queueing if lane.waiting()}
        is_last = self.held + 1 == self.size >= SMALLEST_WITH_A_SPARE and now < self._shared_until
        lanes = (
            lane
            for lane in self.queueing
            if not (is_last and lane.held and now > lane.flowing_until)
        )
        return min(lanes, key=lambda lane: (lane.held, lane.served_at), default=None)

    def _note_return(self, lane: Lane, oldest: Ticket) -> None:
        now, shedder = self.clock(), lane.shedder
        held_for = now - oldest.since
        soon = QUICK if shedder.is_shedding else max(shedder.limit * IN_GOOD_TIME, QUICK)
        lane.flowing_until = now + max(held_for, QUICK) if held_for < soon else -inf

    def _fits(self, ticket: Ticket) -> bool:
        return self.held + ticket.size <= self.size or not self.held

    def _start(self, lane: Lane, ticket: Ticket, now: float) -> None:
        if ticket.is_committed:
            lane.committed.popleft()
        else:
            lane.shedder.start(ticket, now)
        self._admit(lane, ticket, now)

    def _admit(self, lane: Lane, ticket: Ticket, now: float) -> None:
        lane.holding[ticket], lane.served_at, ticket.since = None, now, now
        lane.held += ticket.size
        self.held += ticket.size
        _decide(ticket, is_admitted=True)


def _decide(ticket: Ticket, is_admitted: bool) -> None:
    ticket.is_admitted = is_admitted
    if ticket.wake:
        ticket.wake()
