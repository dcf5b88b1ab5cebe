"""A worker's loop and a pool, on a clock that is only a number."""

import heapq
import itertools
from dataclasses import dataclass

from headroom_runtime.admission.loop_queue import BEAT, LoopQueue
from headroom_runtime.admission.pool_queue import PoolQueue, Ticket
from headroom_runtime.worker.state import BEHIND_AFTER

START_COST, REFUSAL_COST = 0.0002, 0.0001


@dataclass(eq=False)
class Request:
    """On a loop, its steps are CPU, a wait, CPU and so on. In a pool, one step holds a place."""

    arrived: float
    steps: tuple
    route: str = ""
    ended: float | None = None
    is_refused: bool = False

    @property
    def seconds(self):
        return self.ended - self.arrived


def poisson(random, rate, seconds, steps, route="", start=0):
    requests, now = [], start
    while (now := now + random.expovariate(rate)) < start + seconds:
        requests.append(Request(now, steps, route))
    return requests


def goodput(requests, within, start, end):
    """Replies a second that came in time, to the requests that arrived between those moments."""
    counted = [each for each in requests if start <= each.arrived < end]
    return sum(not each.is_refused and each.seconds <= within for each in counted) / (end - start)


class Clockwork:
    def __init__(self):
        self.now, self.timers, self.order = 0.0, [], itertools.count()

    def later(self, seconds, action):
        heapq.heappush(self.timers, (self.now + seconds, next(self.order), action))


class Loop(Clockwork):
    """Like gevent's and asyncio's, a turn runs all that was due when it began."""

    def __init__(self, limit=2.0):
        super().__init__()
        self.started = self.ended = 0
        self.queue = LoopQueue(limit, lambda: self.now, lambda: (self.started, self.ended))
        self.turns, self.is_pumping = [], False

    def run(self, requests):
        for request in requests:
            self.later(request.arrived, lambda request=request: self.arrive(request))
        self.left = len(requests)
        self.beat()
        while self.left:
            began = self.now = max(self.now, self.timers[0][0])
            due = []
            while self.timers and self.timers[0][0] <= began:
                due.append(heapq.heappop(self.timers)[2])
            for action in due:
                action()
            self.turns.append((began, self.now - began))
        return self

    def longest_turn(self, after=0):
        return max(seconds for began, seconds in self.turns if began + seconds >= after)

    def beat(self):
        self.queue.beat()
        self.later(BEAT, self.beat)

    def arrive(self, request):
        if not self.queue.must_join and self.now - request.arrived <= BEHIND_AFTER:
            return self.start(request)
        self.queue.join(request, self.now - request.arrived)
        if not self.is_pumping:
            self.is_pumping = True
            self.later(0, self.pump)

    def pump(self):
        self.queue.turn()
        while decided := self.queue.next():
            request, is_admitted = decided
            if is_admitted:
                self.later(0, lambda request=request: self.start(request))
                break
            self.now += REFUSAL_COST
            request.is_refused, request.ended, self.left = True, self.now, self.left - 1
        pause = self.queue.pause()
        self.is_pumping = pause is not None
        if self.is_pumping:
            self.later(pause, self.pump)

    def start(self, request):
        self.started += 1
        self.now += START_COST
        self.step(request, request.steps)

    def step(self, request, steps):
        self.now += steps[0]
        if len(steps) > 1:
            self.later(steps[1], lambda: self.step(request, steps[2:]))
        else:
            request.ended, self.ended, self.left = self.now, self.ended + 1, self.left - 1


class Pool(Clockwork):
    def __init__(self, size, limit=2.0):
        super().__init__()
        self.queue, self.most_held = PoolQueue(size, limit, lambda: self.now), 0

    def run(self, requests):
        for request in requests:
            self.later(request.arrived, lambda request=request: self.arrive(request))
        while self.timers:
            self.now, _, action = heapq.heappop(self.timers)
            action()
            self.most_held = max(self.most_held, self.queue.held)
        return self

    def arrive(self, request):
        def end():
            request.ended, request.is_refused = self.now, not ticket.is_admitted
            self.queue.leave(ticket)

        def look():
            self.queue.settle()
            if ticket.is_admitted is None:
                self.later(self.queue.time_left(ticket) + 1e-9, look)

        def wake():
            self.later(request.steps[0] if ticket.is_admitted else 0, end)

        ticket = Ticket(request.route, wake=wake)
        self.queue.enter(ticket)
        look()
