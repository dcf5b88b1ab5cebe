"""Log where the app is while it blocks the event loop, or takes long to start."""

import os
import sys
import traceback
from collections.abc import Callable
from math import inf
from time import monotonic
from types import FrameType

from headroom_runtime.logs import json_line
from headroom_runtime.telemetry.freezes import Freezes
from headroom_runtime.telemetry.heap import reading_other_threads
from headroom_runtime.telemetry.unpatched import unpatched

BLOCKED_AFTER = 1.0
LOOK_EVERY = BLOCKED_AFTER / 4
REPORT_START_EVERY = 30
ALIVE_FOR = 5.0  # after a beat: a loop that is overloaded takes long turns, but has not hung


def report(level: str, message: str, **extra: str) -> None:
    """Not through `logging`, whose lock the stuck code may hold."""
    os.write(1, f"{json_line(level, 'worker', message, extra)}\n".encode())


class Watchdog:
    """`locate_start` is given the main thread's frame, which may be the loop's, not the app's."""

    def __init__(
        self,
        start_timeout: float,
        locate_start: Callable[[FrameType], traceback.StackSummary],
        give_up: Callable[[str], None],
    ) -> None:
        self.start_timeout, self.locate_start, self.give_up = start_timeout, locate_start, give_up
        self.has_started, self.is_wanted, self.last_beat = False, True, inf
        self.on_block: Callable[[], None] = lambda: None
        self.on_alive: Callable[[], None] = lambda: None
        self.thread, self.sleep = unpatched("_thread.get_ident")(), unpatched("time.sleep")
        unpatched("_thread.start_new_thread")(self._watch, ())

    def beat(self) -> None:
        """The loop calls this several times a second."""
        self.last_beat = monotonic()

    def stand_down(self) -> None:
        self.last_beat = inf

    def stop(self) -> None:
        self.has_started, self.is_wanted = True, False

    def _watch(self) -> None:
        self._watch_start()
        reported, freezes, resumed = None, Freezes(LOOK_EVERY), -inf
        while self.is_wanted:
            self.sleep(LOOK_EVERY)
            beat, now = self.last_beat, monotonic()
            if freezes.since_last_look():
                resumed = now
            if beat <= now < beat + ALIVE_FOR:
                self.on_alive()
            if beat != reported and now - max(beat, resumed) > BLOCKED_AFTER:
                reported = beat
                self._report_block()

    @reading_other_threads()
    def _report_block(self) -> None:
        stack = "".join(traceback.format_stack(sys._current_frames()[self.thread], 15))
        message = f"the event loop has been blocked for over {BLOCKED_AFTER:g} s"
        report("warning", message, stack=stack)
        self.on_block()

    def _watch_start(self) -> None:
        began, next_report, freezes = monotonic(), REPORT_START_EVERY, Freezes(LOOK_EVERY)
        while not self.has_started:
            began += freezes.since_last_look()
            waited = monotonic() - began
            if waited >= self.start_timeout:
                cause = f"START_TIMEOUT ({self.start_timeout:g} s) is over"
                report("error", f"the app did not start: {cause}", stack=self._start_stack())
                self.give_up(cause)
            elif waited >= next_report:
                message = f"the app is still starting after {next_report} s"
                report("warning", message, stack=self._start_stack())
                next_report += REPORT_START_EVERY
            self.sleep(LOOK_EVERY)

    @reading_other_threads()
    def _start_stack(self) -> str:
        frames = self.locate_start(sys._current_frames()[self.thread])
        shown = [frame for frame in frames if not frame.filename.startswith("<frozen importlib")]
        return "".join(traceback.format_list(shown))
