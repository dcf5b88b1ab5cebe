"""Choose the requests to measure, so that measuring costs a fixed and small share of the CPU.

A step is one turn of a measured request on the loop. On a full CPU each costs some 150
microseconds, mostly because reading a CPU clock makes Linux switch to another process early.
"""

from random import Random
from zlib import crc32

# Steps a second for each CPU. The last is added while someone asks and the worker is idle.
ALWAYS, WHILE_ASKED, WHEN_IDLE = 30, 70, 1500
# Even to choose takes microseconds, so only this many requests are looked at for each step.
LOOKS = 12
STEPS_TO_OPEN = 3
SAVED = 100.0  # at most, for a burst
PLENTY = 30  # with this many left, a lone request is always measured
BUSY = 0.7
LEAST_CHANCE = 0.005
KINDS = 251
ID_CHARACTERS = b"0123456789abcdefABCDEF-"


class Budget:
    def __init__(self) -> None:
        self.random = Random().random  # the app may have seeded the shared one
        self.steps = SAVED  # that are left
        self.gate = 0.0  # the share of requests to `weigh`; none, until the first `adjust`
        self._seen = [0.0] * KINDS
        self._busy = self._allowance = self._rate = 0.0

    def weigh(self, method: str, path: bytes) -> float:
        """How many requests this one stands for, or 0 if it is not to be measured.

        Each kind of path gets a like share, so a rare route is not lost among the common ones.
        """
        kind = crc32(method.encode() + path.translate(None, ID_CHARACTERS)) % KINDS
        seen = self._seen[kind] = self._seen[kind] + 1
        self._rate += 1 / self.gate
        steps = self.steps
        chance = LEAST_CHANCE + ((steps / PLENTY) ** 2 / seen if steps > 0 else 0)
        if self.random() >= chance:
            return 0
        self.steps -= STEPS_TO_OPEN
        return 1 / min(chance, 1) / self.gate

    def refill(self, seconds: float) -> None:
        left = max(self.steps, -SAVED)  # or one long stream would leave it blind for minutes
        self.steps = min(left + self._allowance * seconds, max(self._allowance * 1.5, SAVED))

    def adjust(self, planned: float, given: float, busy: float, is_asked: bool) -> None:
        """Call twice a second. `busy` is the share of its `given` CPUs that the worker used."""
        cpus = max(given, planned / 2)  # one that is starved must measure enough to show by what
        self._seen = [count / 2 for count in self._seen]
        self._busy = max(busy, self._busy * 0.95)  # a lull does not make it idle
        idle = max(1 - self._busy / BUSY, 0)
        self._allowance = cpus * (WHILE_ASKED + WHEN_IDLE * idle if is_asked else ALWAYS)
        self.gate = min(self._allowance * LOOKS / (self._rate or 1e-9), 1)
        self._rate /= 2  # so that it is about a second's worth by the next call
