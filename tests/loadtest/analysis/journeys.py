"""Users that sleep between their steps, on the real schedule, in simulated time."""

import heapq
import itertools
import math
from random import Random

from headroom.engine.schedule import timetable
from headroom.engine.schedule.pool import Pool
from headroom.engine.schedule.ramp import Ramp
from headroom.engine.schedule.survey import Journey, Survey
from headroom.load.generator import Measurement
from headroom.wire.histogram import bucket
from headroom.wire.tally import Ledger, Tally
from tests.loadtest.analysis.simulation import LoadGenerator

TICK = 0.02
LAST_STEP = "POST /checkout"


class Journeys(LoadGenerator):
    """Each task gives its steps, as a route and the sleep after it. Only LAST_STEP can queue."""

    def __init__(self, server, tasks, seed):
        super().__init__(server, timeout=10)
        self.tasks, self.chance = tasks, Random(seed)
        self.survey = Survey({task: task.__name__ for task in tasks})

    def run(self, rate, warmup, duration, ramps):
        self.pool = pool = Pool(None, self.survey, rate, 10**6, 10**6)
        self.ramp = Ramp([pool], self.now, self.timeout) if ramps else None
        self.duration, self.zero, self.tally = duration, math.inf, Tally()
        self.waking, self.order, began = [], itertools.count(), self.now
        ledger, look_at = Ledger(self.timeout), 0
        self.add_users(pool.first_users())
        while self.now < self.zero + self.duration:
            if self.zero == math.inf and not (self.ramp and self.now < self.ramp.ends_at):
                self.zero, self.ramp, self.ramp_time = self.now + warmup, None, self.now - began
                pool.follow(timetable.poisson(rate, self.now, self.zero + duration, "1"))
            self.tick()
            if (elapsed := self.now - self.zero + warmup) > look_at:
                ledger.add("worker", self.tally)
                self.tally, look_at = Tally(), look_at + 0.25
                for watcher in self.watchers:
                    watcher(elapsed, ledger)
        ledger.add("worker", self.tally)
        self.now = max(self.now, self.server.free_at)
        return Measurement("http://simulated", ledger, rate, duration=self.duration)

    def tick(self):
        until = self.now + TICK
        if self.ramp:
            self.ramp.advance(self.now)
        if lacking := self.ramp.users_lacking(self.pool, until) if self.ramp else 0:
            self.add_users(lacking)
        while not self.ramp and (lacking := self.pool.users_lacking(until)):
            self.add_users(lacking)
        while self.waking and self.waking[0][0] < until:
            at, _, user = heapq.heappop(self.waking)
            self.now = max(self.now, at)
            self.resume(user)
        self.now = until

    def add_users(self, count):
        self.pool.users += count
        for _ in range(count):
            self.resume(self.user())

    def resume(self, user):
        heapq.heappush(self.waking, (next(user), next(self.order), user))

    def user(self):
        while True:
            task = self.chance.choice(self.tasks)
            journey = Journey(self.now, task)
            for route, sleep in task(self.chance):
                asked = self.now
                while (due := self.turn(journey)) is None:
                    yield self.now + 0.05
                yield due
                if not journey.requests:
                    self.survey.start(journey)
                journey.requests, journey.waited = (
                    journey.requests + 1,
                    journey.waited + self.now - asked,
                )
                took = self.server.serve(self.now, 1)[0] if route == LAST_STEP else 0.002
                key = bucket((self.now - due + took) * 1000)
                if 0 <= due - self.zero < self.duration:
                    self.tally.add_successes(route, math.floor(due - self.zero), key, key, 1)
                yield self.now + took + sleep
            self.survey.finish_task(task)
            self.survey.end(journey, self.now)

    def turn(self, journey):
        return self.ramp.turn(self.pool, journey, self.now) if self.ramp else self.pool.claim()
