"""One deadline for each whole reply. A socket's own timeout starts again with every byte."""

import time
from typing import Any

import gevent

_SWEEP = 0.01
# Each user that is woken sends its next request there and then. Thousands in one go would keep the
# process silent for so long that it is taken for lost.
_LONGEST_SWEEP = 0.1


class NoAnswer(TimeoutError):
    """--timeout ran out. Both clients treat it as a socket's own timeout."""


class Deadlines(dict[Any, float]):
    """When each greenlet's request must end, the earliest first. One timer serves them all."""

    def start(self) -> None:
        self._timer = gevent.get_hub().loop.timer(_SWEEP, _SWEEP, ref=False)
        self._timer.start(self._sweep)

    def _sweep(self) -> None:
        now = time.monotonic()
        while self and self[greenlet := next(iter(self))] <= now:
            del self[greenlet]
            greenlet.throw(NoAnswer())
            if time.monotonic() - now > _LONGEST_SWEEP:
                break


deadlines = Deadlines()
