"""Wait in the loop's queue under gevent. Requests start for a few milliseconds on each turn."""

from collections.abc import Callable
from time import time

from gevent import get_hub

from headroom_runtime.admission.loop_queue import LoopQueue

Resume = Callable[[bool], object]  # it is told whether the request may start
TURN = 0.005


class GreenletQueue:
    def __init__(self, queue: LoopQueue[Resume]) -> None:
        self.queue, self.loop = queue, get_hub().loop
        self.next_turn = self.loop.idle(priority=self.loop.MAXPRI)

    def join(self, resume: Resume, waited: float) -> None:
        if not self.queue.waiting:
            self.next_turn.start(self._admit)
        self.queue.join(resume, waited)

    def _admit(self) -> None:
        self.next_turn.stop()
        self.queue.turn()
        until = time() + TURN
        for resume, may_start in iter(self.queue.next, None):
            resume(may_start)  # returns when that request ends or waits
            if time() > until:
                break
        if pause := self.queue.pause():
            self.loop.timer(pause).start(self._admit, update=True)
        elif pause is not None:
            self.next_turn.start(self._admit)
