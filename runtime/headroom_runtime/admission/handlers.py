"""The handlers that this worker is running, and the limits that they count towards."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

from headroom_runtime.admission.pools import Handler
from headroom_runtime.admission.shared_counts import Places, mark_of

LARGE_BODY = 100_000  # as in nginx's limits.conf
# A handler's reply can reach its client a moment before its place is free.
PAUSES_FOR_A_PLACE = (0, 0.002, 0.01, 0.04)
STILL_FULL_FOR = 0.5  # after those were in vain, refuse at once
# To count every request in shared memory costs 1%. Far below a large limit, once a beat is enough.
LARGE_LIMIT, FAR_BELOW = 1024, 0.75


class Handlers:
    def __init__(self, max_in_flight: int) -> None:
        self.max_in_flight, self.started = max_in_flight, 0
        self.places = Places()  # shared only while the worker has its slot
        self.running: dict[Any, Handler] = {}  # by its greenlet, or by itself
        self.limited: dict[Any, tuple[bytes, int]] = {}  # each with its route's mark and limit
        self.full_until = 0.0
        self.unchecked = 0  # this many may run without a look at the other workers
        self.unstarted = 0  # let in by the door, but then refused, or left by their clients

    def counts(self) -> tuple[int, int]:
        passed = self.started + self.unstarted
        return passed, passed - len(self.running)

    def begin(self, key: Any, handler: Handler) -> bool:
        running = self.running
        running[key] = handler
        if len(running) > self.unchecked:
            self.places.own_total[0] = len(running)  # first, so two workers cannot both get in
            if sum(self.places.totals) > self.max_in_flight:
                self.end(key)
                return False
        self.started += 1
        return True

    def begin_in_turn(self, key: Any, handler: Handler, route_limit: bytes) -> Iterator[float]:
        """Yields times to sleep, and sets `handler.refusal` if it gives up.

        nginx writes a route's limit like "4 reports".
        """
        limit, _, route = route_limit.partition(b" ")
        for pause in PAUSES_FOR_A_PLACE:
            if pause:
                yield pause
            if route:
                self.limited[key] = mark_of(route), int(limit)
                self.publish()
            if route and self.places.count(mark_of(route)) > int(limit):
                handler.refusal = "route"
                self.end(key)
            else:
                handler.refusal = "" if self.begin(key, handler) else "in_flight"
            if not handler.refusal or monotonic() < self.full_until:
                return
        self.full_until = monotonic() + STILL_FULL_FOR

    def end(self, key: Any) -> None:
        self.running.pop(key, None)
        if len(self.running) >= self.unchecked:
            self.places.own_total[0] = len(self.running)
        if self.limited and key in self.limited:
            del self.limited[key]
            self.publish()

    def beat(self) -> None:
        places, far_below = self.places, self.max_in_flight * FAR_BELOW
        places.own_total[0] = len(self.running)
        is_roomy = self.max_in_flight >= LARGE_LIMIT and sum(places.totals) < far_below
        self.unchecked = int(far_below / len(places.totals)) if is_roomy else 0

    def publish(self) -> None:
        self.places.write_marks(mark for mark, _ in self.limited.values())
