"""A run's time, and how much of it the generator lost itself."""

import time

import gevent

from headroom.engine.pacing.stalls import Stalls

TICK = 0.005
# The event loop's timers are only good to a millisecond or two.
_SLACK = 0.003


class Clock:
    """The generator is stalled whenever its event loop is overdue and has not yet run dry.

    That one test covers a full core, a starved or paused process, and a task that blocks.
    """

    def __init__(self, start: float) -> None:
        self._origin = time.perf_counter()
        self.set_to(start)

    def set_to(self, start: float) -> float:
        """Gives the seconds that this adds to every time."""
        before, self._origin = self._origin, time.perf_counter() - start
        self._expected = start + TICK
        self.stalls = Stalls()
        self._last_stall_ended = start
        return before - self._origin

    def now(self) -> float:
        return time.perf_counter() - self._origin

    def tick(self, held_up: bool) -> float:
        """Waits a moment, then until there is nothing else to do. `held_up` counts it all lost."""
        began = self._expected - TICK
        gevent.sleep(TICK)
        gevent.idle()
        now = self.now()
        if held_up or now - self._expected > _SLACK:
            self.stalls.add(began if held_up else self._expected, now)
            self._last_stall_ended = now
        self._expected = now + TICK
        return now

    def lost(self, start: float, now: float) -> float:
        """Seconds stalled from `start` to now, with the stall that may be going on."""
        ongoing = now - max(self._expected, start) if now - self._expected > _SLACK else 0.0
        if start >= self._last_stall_ended:
            return ongoing
        return self.stalls.until(now) - self.stalls.until(start) + ongoing

    def mostly_lost(self, start: float, now: float) -> bool:
        return self.lost(start, now) > (now - start) / 2
