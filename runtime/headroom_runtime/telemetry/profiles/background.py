"""Sample what runs outside any request: the app's tasks and threads, and the collector."""

import gc
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FrameType

from headroom_runtime.telemetry.costs import stacks
from headroom_runtime.telemetry.costs.accounts import Stack

LEAST_CPU = 0.001  # a collection or a thread that took less is not worth a stack


class Background:
    def __init__(
        self, package: str, runs_a_request: Callable[[], bool], starved: Callable[[], float]
    ) -> None:
        """Make it on the loop's thread, of which the two functions tell."""
        self.package, self.runs_a_request, self.starved = package, runs_a_request, starved
        self.samples: deque[tuple[str, str, Stack, float]] = deque(maxlen=50_000)
        self.pauses: deque[float] = deque(maxlen=50_000)
        self.collecting = 0.0  # seconds in all
        self._loop = threading.get_native_id()
        self._collection_began = 0.0
        self._cpu: dict[int, float] = {}
        self._stuck_at: Stack = ()
        self._busy = self._unconfirmed = 0.0
        gc.callbacks.append(self._on_collection)

    def stop(self) -> None:
        gc.callbacks.remove(self._on_collection)

    def _on_collection(self, phase: str, details: Mapping[str, int]) -> None:
        if not details["generation"]:  # the youngest is collected all the time, and at once
            return
        before, self._collection_began = self._collection_began, time.thread_time()
        if phase == "stop" and (pause := self._collection_began - before) >= LEAST_CPU:
            self.collecting += pause
            self.pauses.append(pause)
            caller = sys._getframe().f_back
            is_called = caller and "collect" in stacks.names_on_line(caller.f_code, caller.f_lasti)
            stack = stacks.frozen(stacks.ending_at(caller))
            self.samples.append(("gc", "called" if is_called else "", stack, pause))

    def on_timer(self, frame: FrameType | None, cpu: float) -> None:
        """The loop is computing, and not for a request."""
        if stack := self._of_the_app(frame):
            self.samples.append(("cpu", "", stack, cpu))

    def look_at_loop(self, frame: FrameType | None, seconds: float) -> None:
        """It is blocked if it is still where it was, and has neither worked nor wanted to."""
        stack = () if self.runs_a_request() else self._of_the_app(frame)
        before, self._busy = self._busy, _cpu_of(self._loop) + self.starved()
        if stack and stack == self._stuck_at and self._busy - before < seconds / 2:
            self.samples.append(("blocked", "", stack, seconds + self._unconfirmed))
            seconds = 0
        self._stuck_at, self._unconfirmed = stack, seconds

    def look_at_threads(self, frames: Mapping[int, FrameType]) -> None:
        before, self._cpu = self._cpu, {}
        for thread in threading.enumerate():
            frame, tid = frames.get(thread.ident or 0), thread.native_id
            if frame and tid and tid != self._loop:
                cpu = self._cpu[tid] = _cpu_of(tid)
                if (used := cpu - before.get(tid, cpu)) >= LEAST_CPU:
                    stack = self._of_the_app(frame)
                    # The runtime's frames are under whatever a request runs on a thread.
                    if stack and "runtime" not in self._origins(stack):
                        self.samples.append(("cpu", "", stack, used))

    def _of_the_app(self, frame: FrameType | None) -> Stack:
        stack = stacks.frozen(stacks.ending_at(frame))
        return stack if "own" in self._origins(stack) else ()

    def _origins(self, stack: Stack) -> set[str]:
        return {stacks.place(code.co_filename, self.package)[1] for code, _ in stack}


def _cpu_of(tid: int) -> float:
    """By Linux's number for its clock, as `pthread_getcpuclockid` crashes if it has ended."""
    with suppress(OSError):
        return time.clock_gettime(~tid << 3 | 6)
    return 0.0
