"""The whole of `find`, with the generator and the server replaced by arithmetic."""

import contextlib
import math
from dataclasses import dataclass, field
from random import Random

from headroom.commands.check import measure
from headroom.commands.find import find_capacity
from headroom.load.generator import Measurement
from headroom.options import config
from headroom.result import Error
from headroom.targets.profiles import ProfileReader
from headroom.wire.histogram import bucket
from headroom.wire.tally import Ledger, Tally

BATCHES_A_SECOND = 100


@dataclass
class Queue:
    """Serves `capacity` requests a second in order. Each pause is a start and a length."""

    capacity: float
    shed_after: float = math.inf
    pauses: list = field(default_factory=list)
    cold_for: float = 0
    noise: Random | None = None
    free_at: float = 0

    def serve(self, now, count):
        """Seconds until the answer, and how many of the requests get one."""
        start = max(now, self.free_at)
        room = max(self.shed_after - (start - now), 0) * self.capacity
        count = count if room >= count else math.floor(room)
        for began, length in self.pauses:
            if began <= start < began + length:
                start = began + length
        cost = (10 if start < self.cold_for else 1) / self.capacity
        self.free_at = start + count * cost * (self.noise.uniform(0.5, 1.5) if self.noise else 1)
        return start - now + cost + 0.002, count


@dataclass
class Limiter:
    """A token bucket."""

    capacity: float
    burst: float
    used: float = 0
    last: float = 0

    def serve(self, now, count):
        self.used = max(self.used - (now - self.last) * self.capacity, 0)
        count = min(count, math.floor(self.burst - self.used))
        self.used, self.last = self.used + count, now
        return 0.002, count


@dataclass
class OneCostlyRoute:
    """One request in `every` waits in a queue that sheds. The others are answered at once."""

    capacity: float
    every: int
    seen: int = 0

    def __post_init__(self):
        self.queue = Queue(self.capacity / self.every, shed_after=2)

    def serve(self, now, count):
        costly = (self.seen + count) // self.every - self.seen // self.every
        self.seen += count
        took, served = self.queue.serve(now, costly) if costly else (0.002, 0)
        return took, count - costly + served


def fail(tally, due, count, **why):
    tally.fail("GET /", math.floor(due), False, count)
    if due >= 0:
        tally.errors.append(Error("GET /", "it failed", count, **why))


class LoadGenerator:
    ramp_time = 0

    def __init__(self, server, timeout):
        self.server, self.timeout, self.now, self.watchers = server, timeout, 0.0, []
        self.profiles, self.progress = ProfileReader([]), Silence()

    @contextlib.contextmanager
    def watched_by(self, watcher):
        self.watchers.append(watcher)
        yield
        self.watchers.pop()

    def finish(self, at):
        self.duration = at

    def run(self, rate, warmup, duration, ramps):
        self.duration, ledger, tally = duration, Ledger(self.timeout), Tally()
        origin, size = self.now + warmup, math.ceil(rate / BATCHES_A_SECOND)
        slot, look_at, end = 0, 0.25, 0
        while (due := slot / rate - warmup) < self.duration:
            slot += size
            took, served = self.server.serve(origin + due, size)
            end = max(end, due + min(took, self.timeout))
            if took > self.timeout:
                fail(tally, due, size, kind="no_answer")
                continue
            if served:
                key = bucket(took * 1000)
                tally.add_successes("GET /", math.floor(due), key, key, served)
            if served < size:
                fail(tally, due, size - served, kind="status", status=503)
            if due + warmup > look_at:
                ledger.add("worker", tally)
                tally, look_at = Tally(), look_at + 0.25
                for watcher in self.watchers:
                    watcher(due + warmup, ledger)
        ledger.add("worker", tally)
        self.now = origin + max(end, self.duration) + 0.5
        return Measurement("http://simulated", ledger, rate, duration=self.duration)


class Silence:
    def say(self, message):
        print(message)

    def run(self, *_):
        return contextlib.nullcontext(lambda *_: None)


def find(server, guess=None, load=None, **flags):
    """The result, and the seconds that the search took."""
    settings = config.load({"duration": "4s", "warmup": "0"} | flags)
    load = load or LoadGenerator(server, settings.timeout)

    def try_rate(rate, label):
        return measure(load, settings, rate, label, is_step=True)

    return find_capacity(load, settings, try_rate, guess, clock=lambda: load.now), load.now
