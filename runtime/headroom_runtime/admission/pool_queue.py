"""The queue for a pool: of threads, of database connections, or of memory for bodies.

Each route has a lane, with a shedder of its own, and a free place goes to the lane that holds
least. So a route that floods the pool is refused, and the others hardly wait.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from headroom_runtime.admission.shedder import Shedder

# Fair turns are no use if no place ever comes free. So while several routes use a pool of this
# size, its last place is kept for one that has none, unless places are coming back quickly.
SMALLEST_WITH_A_SPARE = 4
SHARED_FOR = 10.0
QUICK = 0.5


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
    shedder: Shedder
    committed: deque[Ticket] = field(default_factory=deque)
    fresh: deque[Ticket] = field(default_factory=deque)
    holding: dict[Ticket, None] = field(default_factory=dict)  # oldest first
    held: int = 0
    served_at: float = -inf
    flowing_until: float = -inf


class PoolQueue:
    def __init__(self, size: float, limit: float, clock: Callable[[], float]) -> None:
        self.size, self.clock, self.held = size, clock, 0
        self.lanes: defaultdict[str, Lane] = defaultdict(
            lambda: Lane(Shedder(limit, calm_ratio=0.25))
        )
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
            return self._admit(lane, ticket, ticket.since)
        (lane.committed if ticket.is_committed else lane.fresh).append(ticket)
        self.queueing[lane] = None
        self.settle()

    def seize(self, ticket: Ticket) -> None:
        """Give it a place even if there is none, for something that is taking one up anyway."""
        self._admit(self.lanes[ticket.route], ticket, self.clock())

    def leave(self, ticket: Ticket) -> None:
        lane, ticket.wake = self.lanes[ticket.route], None
        if ticket.is_admitted:
            if lane in self.queueing and next(iter(lane.holding)) is ticket:
                now = self.clock()
                lane.flowing_until = now + QUICK if now - ticket.since < QUICK else -inf
            del lane.holding[ticket]
            lane.held -= ticket.size
            self.held -= ticket.size
        elif ticket.is_admitted is None:
            (lane.committed if ticket.is_committed else lane.fresh).remove(ticket)
        if self.queueing:
            self.settle()

    def time_left(self, ticket: Ticket) -> float:
        now, shedder = self.clock(), self.lanes[ticket.route].shedder
        return inf if ticket.is_committed else ticket.since + shedder.allowed_wait(now) - now

    def settle(self) -> None:
        """Refuse those who have waited too long, and admit those for whom there is room."""
        now = self.clock()
        for lane in self.queueing:
            while lane.fresh and now - lane.fresh[0].since >= lane.shedder.allowed_wait(now):
                ticket = lane.fresh.popleft()
                # One request is no flood, so it gets the spare place after all.
                if self._fits(ticket) and not (lane.fresh or lane.shedder.is_shedding(now)):
                    self._admit(lane, ticket, now)
                else:
                    lane.shedder.note_refusal(now)
                    _decide(ticket, is_admitted=False)
        while lane_next := self._whose_turn(now):
            queue = lane_next.committed or lane_next.fresh
            if not self._fits(queue[0]):
                break
            self._admit(lane_next, queue.popleft(), now)

    def waiting(self) -> int:
        return sum(len(lane.committed) + len(lane.fresh) for lane in self.queueing)

    def holders(self) -> list[object]:
        return [ticket.holder for lane in self.lanes.values() for ticket in lane.holding]

    def _whose_turn(self, now: float) -> Lane | None:
        self.queueing = {lane: None for lane in self.queueing if lane.committed or lane.fresh}
        is_last = self.held + 1 == self.size >= SMALLEST_WITH_A_SPARE and now < self._shared_until
        lanes = (
            lane
            for lane in self.queueing
            if not (is_last and lane.held and now > lane.flowing_until)
        )
        return min(lanes, key=lambda lane: (lane.held, lane.served_at), default=None)

    def _fits(self, ticket: Ticket) -> bool:
        return self.held + ticket.size <= self.size or not self.held

    def _admit(self, lane: Lane, ticket: Ticket, now: float) -> None:
        lane.shedder.note_start(now - ticket.since, now)
        lane.holding[ticket], lane.served_at, ticket.since = None, now, now
        lane.held += ticket.size
        self.held += ticket.size
        _decide(ticket, is_admitted=True)


def _decide(ticket: Ticket, is_admitted: bool) -> None:
    ticket.is_admitted = is_admitted
    if ticket.wake:
        ticket.wake()
