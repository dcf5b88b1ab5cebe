"""A worker's loop, its pools and their clients, on a clock that is only a number."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from headroom_runtime.admission.loop_queue import BEAT, LoopQueue
from headroom_runtime.admission.pool_queue import PoolQueue, Ticket
from headroom_runtime.admission.siblings import NEWS_FOR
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
    # Gives the request that its client sends next, if any.
    sequel: Callable = field(default=lambda _request: None, repr=False)

    @property
    def seconds(self):
        return self.ended - self.arrived


def poisson(random, rate, seconds, steps, route="", start=0):
    requests, now = [], start
    while (now := now + random.expovariate(rate)) < start + seconds:
        requests.append(Request(now, steps, route))
    return requests


def closed_loop(random, clients, seconds, steps, think=0, back_off=None):
    """They join over 2 s or more. `back_off` gives the pause after so many refusals in a row."""

    def request(at, refusals):
        varied = tuple(step * random.uniform(0.9, 1.1) for step in steps)
        return Request(at, varied, sequel=partial(sequel, refusals)) if at < seconds else None

    def sequel(refusals, last):
        refusals = refusals + 1 if last.is_refused else 0
        pause = back_off(refusals) if refusals and back_off else think
        return request(last.ended + 0.001 + pause * random.uniform(0.8, 1.2), refusals)

    return [request(random.uniform(0, 2 + think), 0) for _ in range(clients)]


def retrying(requests, retries, pause=0.0):
    def sequel(left, last):
        if last.is_refused and left:
            return Request(last.ended + 0.001 + pause, last.steps, sequel=partial(sequel, left - 1))
        return None

    for request in requests:
        request.sequel = partial(sequel, retries)
    return requests


def goodput(requests, within, start, end):
    """Replies a second that came in time, to the requests that arrived between those moments."""
    counted = [each for each in requests if start <= each.arrived < end]
    return sum(not each.is_refused and each.seconds <= within for each in counted) / (end - start)


class Clockwork:
    """As on gevent's and asyncio's loops, a turn runs all that was due when it began."""

    def __init__(self):
        self.now, self.timers, self.order = 0.0, [], itertools.count()
        self.requests, self.left, self.turns = [], 0, []
        self.stalled = (0, 0)  # no wait ends between these moments

    def later(self, seconds, action):
        heapq.heappush(self.timers, (self.now + seconds, next(self.order), action))

    def after_waiting(self, seconds, action):
        begins, ends = self.stalled
        self.later(ends - self.now if begins < self.now + seconds < ends else seconds, action)

    def run(self, requests):
        for request in requests:
            self.send(request)
        self.keep_beating()
        while self.left:
            began = self.now = max(self.now, self.timers[0][0])
            due = []
            while self.timers and self.timers[0][0] <= began:
                due.append(heapq.heappop(self.timers)[2])
            for action in due:
                action()
            if self.now > began:
                self.turns.append((began, self.now - began))
        return self

    def keep_beating(self):
        self.beat()
        self.later(BEAT, self.keep_beating)

    def send(self, request):
        self.requests.append(request)
        self.left += 1
        self.later(request.arrived - self.now, partial(self.arrive, request))

    def answer(self, request, is_refused):
        request.ended, request.is_refused, self.left = self.now, is_refused, self.left - 1
        if sequel := request.sequel(request):
            self.send(sequel)

    def wait_in(self, queue, request, then):
        """`then` gets the ticket, once it has been admitted or refused."""

        def look():
            if ticket.is_admitted is None:
                queue.settle()
            if ticket.is_admitted is None:
                self.later(max(queue.time_left(ticket), 0.001), look)

        ticket = Ticket(request.route, wake=lambda: self.later(0, partial(then, ticket)))
        queue.enter(ticket)
        look()


class Loop(Clockwork):
    def __init__(self, limit=2.0):
        super().__init__()
        self.started = self.ended = 0
        self.queue = LoopQueue(limit, lambda: self.now, lambda: (self.started, self.ended))
        self.beat, self.is_pumping = self.queue.beat, False

    def stall(self, at, seconds):
        self.later(at, lambda: setattr(self, "now", self.now + seconds))

    def longest_turn(self, after=0):
        return max(seconds for began, seconds in self.turns if began + seconds >= after)

    def arrive(self, request):
        if not self.queue.must_join and self.now - request.arrived <= BEHIND_AFTER:
            return self.start(request)
        self.queue.join(request, self.now - request.arrived)
        if not self.is_pumping:
            self.is_pumping = True
            self.later(0, self.pump)

    def pump(self):
        self.queue.turn()
        left = self.queue.pacer.batch(1)
        while left and (decided := self.queue.next()):
            request, is_admitted = decided
            if is_admitted:
                self.start(request)
                left -= 1
            else:
                self.refuse(request)
        pause = self.queue.pause()
        self.is_pumping = pause is not None
        if self.is_pumping:
            self.later(pause, self.pump)

    def refuse(self, request):
        self.now += REFUSAL_COST
        self.answer(request, is_refused=True)

    def start(self, request, on_end=lambda: None):
        self.started += 1
        self.now += START_COST
        self.step(request, request.steps, on_end)

    def step(self, request, steps, on_end):
        self.now += steps[0]
        if len(steps) > 1:
            self.after_waiting(steps[1], partial(self.step, request, steps[2:], on_end))
        else:
            self.ended += 1
            self.answer(request, is_refused=False)
            on_end()


class Threads(Loop):
    """A request waits for the GIL as for a loop, and then for a thread."""

    def __init__(self, size, limit=2.0):
        super().__init__(limit)
        self.threads = PoolQueue(size, limit, lambda: self.now)

    def stall(self, at, seconds):
        self.stalled = (at, at + seconds)

    def start(self, request):
        def decided(ticket):
            if ticket.is_admitted:
                return Loop.start(self, request, partial(self.threads.leave, ticket))
            self.started, self.ended = self.started + 1, self.ended + 1
            self.refuse(request)

        self.wait_in(self.threads, request, decided)


class Pool(Clockwork):
    """One for each worker. As nginx does, a request goes to the worker that has the fewest."""

    def __init__(self, size, limit=2.0, workers=1):
        super().__init__()
        self.queues = {PoolQueue(size, limit, lambda: self.now): 0 for _ in range(workers)}
        self.most_held = 0

    def stall(self, at, seconds):
        self.stalled = (at, at + seconds)

    def beat(self):
        lanes = [(route, lane.shedder) for q in self.queues for route, lane in q.lanes.items()]
        news = {route for route, each in lanes if self.now - each.overloaded_at < NEWS_FOR}
        for route, shedder in lanes:
            if route in news:
                shedder.follow(self.now)

    def arrive(self, request):
        def decided(ticket):
            self.most_held = max(self.most_held, queue.held)
            if ticket.is_admitted:
                return self.after_waiting(request.steps[0], partial(end, ticket))
            end(ticket)

        def end(ticket):
            self.queues[queue] -= 1
            self.answer(request, is_refused=not ticket.is_admitted)
            queue.leave(ticket)

        queue = min(self.queues, key=self.queues.get)
        self.queues[queue] += 1
        self.wait_in(queue, request, decided)
