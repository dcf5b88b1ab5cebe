"""Log where the app is while it blocks the event loop, or takes long to start."""

import os
import sys
import traceback
from collections.abc import Callable
from math import inf
from time import monotonic
from types import FrameType

from headroom_runtime.logs import json_line
from headroom_runtime.telemetry.unpatched import unpatched

BLOCKED_AFTER = 1.0
REPORT_START_EVERY = 30


def report(level: str, message: str, **extra: str) -> None:
    """Not through `logging`, whose lock the stuck code may hold."""
    os.write(1, f"{json_line(level, 'worker', message, extra)}\n".encode())


def _watch_this_thread(watch: Callable[[int], None]) -> None:
    unpatched("_thread.start_new_thread")(watch, (unpatched("_thread.get_ident")(),))


class Watchdog:
    def __init__(self) -> None:
        self.stand_down()  # until the first beat
        _watch_this_thread(self._watch)

    def beat(self) -> None:
        """The loop calls this several times a second."""
        self.last_beat = monotonic()

    def stand_down(self) -> None:
        self.last_beat = inf

    def _watch(self, loop_thread: int) -> None:
        reported, sleep = None, unpatched("time.sleep")
        while True:
            sleep(BLOCKED_AFTER / 4)
            beat = self.last_beat
            if beat != reported and monotonic() - beat > BLOCKED_AFTER:
                reported = beat
                stack = "".join(traceback.format_stack(sys._current_frames()[loop_thread], 15))
                message = f"the event loop has been blocked for over {BLOCKED_AFTER:g} s"
                report("warning", message, stack=stack)


class StartWatch:
    """`locate` is given the main thread's frame, which may be the loop's and not the app's."""

    def __init__(
        self,
        timeout: float,
        locate: Callable[[FrameType], traceback.StackSummary],
        give_up: Callable[[str], None],
    ) -> None:
        self.timeout, self.locate, self.give_up = timeout, locate, give_up
        self.started = False
        _watch_this_thread(self._watch)

    def _watch(self, main_thread: int) -> None:
        sleep = unpatched("time.sleep")
        began, next_report = monotonic(), REPORT_START_EVERY
        while not self.started:
            waited = monotonic() - began
            if waited >= self.timeout:
                cause = f"START_TIMEOUT ({self.timeout:g} s) is over"
                report("error", f"the app did not start: {cause}", stack=self._stack(main_thread))
                self.give_up(cause)
            elif waited >= next_report:
                message = f"the app is still starting after {next_report} s"
                report("warning", message, stack=self._stack(main_thread))
                next_report += REPORT_START_EVERY
            sleep(0.1)

    def _stack(self, thread: int) -> str:
        frames = self.locate(sys._current_frames()[thread])
        shown = [frame for frame in frames if not frame.filename.startswith("<frozen importlib")]
        return "".join(traceback.format_list(shown))
