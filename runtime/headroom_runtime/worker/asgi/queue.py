"""Wait in the loop's queue under asyncio. One starts on each turn, or a few if turns are quick."""

import asyncio
from contextvars import Context
from time import monotonic

from headroom_runtime.admission.loop_queue import LoopQueue

QUICK_TURN, MOST_IN_A_TURN = 0.005, 8


class TaskQueue:
    def __init__(self, queue: LoopQueue[asyncio.Future[bool]]) -> None:
        self.queue, self.batch, self.last_turn = queue, 1, 0.0
        self.no_request = Context()

    def wait(self, waited: float) -> asyncio.Future[bool]:
        """Whether the request may start."""
        loop = asyncio.get_running_loop()
        if not self.queue.waiting:
            loop.call_soon(self._admit, loop, context=self.no_request)
        self.queue.join(turn := loop.create_future(), waited)
        return turn

    def _admit(self, loop: asyncio.AbstractEventLoop) -> None:
        self.queue.turn()
        before, self.last_turn = self.last_turn, monotonic()
        is_quick = self.last_turn - before < QUICK_TURN
        self.batch = min(self.batch + 1, MOST_IN_A_TURN) if is_quick else 1
        left = self.queue.pacer.batch(self.batch)
        while left and (decided := self.queue.next()):
            turn, may_start = decided
            left -= may_start
            if not turn.cancelled():
                turn.set_result(may_start)
        if (pause := self.queue.pause()) is not None:
            loop.call_later(pause, self._admit, loop)
