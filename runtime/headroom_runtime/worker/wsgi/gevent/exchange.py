"""Goes round a WSGI app that runs on greenlets, and has its requests wait their turn."""

import traceback
from collections.abc import Callable, Iterator
from time import monotonic, time
from wsgiref.types import WSGIApplication

from gevent import get_hub, getcurrent
from gevent.hub import Waiter

from headroom_runtime.admission import pools
from headroom_runtime.admission.loop_queue import Door
from headroom_runtime.admission.pools import Handler
from headroom_runtime.telemetry.costs.accounts import Account
from headroom_runtime.telemetry.metrics import requests
from headroom_runtime.worker.base import PLAN
from headroom_runtime.worker.proxy.protocol import BEHIND_AFTER
from headroom_runtime.worker.wsgi.exchange import (
    PROBE_LINES,
    REQUEST_START,
    BaseExchange,
    BaseWrapper,
    handlers,
)
from headroom_runtime.worker.wsgi.gevent import costs

pools.running_handler = lambda: handlers.running.get(getcurrent())
if PLAN.max_queue_time:
    pools.current_handler = pools.running_handler


class Queue:
    """Waits at the door. Requests start for a few milliseconds on each turn of the loop."""

    def __init__(self, limit: float) -> None:
        self.door = Door[Callable[[bool], object]](limit, monotonic, handlers.counts)
        self.loop = get_hub().loop
        self.next_turn = self.loop.idle(priority=self.loop.MAXPRI)

    def wait(self, waited: float) -> bool:
        """Whether the request may start."""
        self.join((waiter := Waiter()).switch, waited)
        return bool(waiter.get())

    def join(self, resume: Callable[[bool], object], waited: float) -> None:
        if not self.door.waiting:
            self.next_turn.start(self._admit)
        self.door.join(resume, waited)

    def _admit(self) -> None:
        self.next_turn.stop()
        self.door.turn()
        until = time() + 0.005
        for resume, may_start in iter(self.door.next, None):
            resume(may_start)  # returns when that request ends or waits
            if time() > until:
                break
        if pause := self.door.pause():
            self.loop.timer(pause).start(self._admit, update=True)
        elif pause is not None:
            self.next_turn.start(self._admit)


class Exchange(BaseExchange):
    runner = staticmethod(getcurrent)

    def open_account(self, weight: float) -> Account:
        return costs.begin(self.name, weight, time() - self.arrived)

    def close_account(self, account: Account) -> None:
        costs.end(account)


class Wrapper(BaseWrapper):
    exchange = Exchange

    def __init__(self, app: WSGIApplication, max_queue_time: float) -> None:
        self.app, self.max_queue_time = app, max_queue_time or float("inf")
        self.patience = min(BEHIND_AFTER, self.max_queue_time)
        self.queue = Queue(self.max_queue_time)

    def take_turn(self, arrived: float) -> tuple[bool, bool]:
        if self.queue.door.is_shut or time() - arrived > self.patience:
            return self.queue.wait(time() - arrived), False
        return True, True

    def queue_unread(self, data: bytes, resume: Callable[[bool], object]) -> bool:
        """Have a request wait as its first bytes, which costs far less than a greenlet does."""
        if not (started := REQUEST_START.search(data)) or data.startswith(PROBE_LINES):
            return False

        def leave(may_start: bool) -> None:
            requests.in_flight[0] -= 1
            resume(may_start)

        requests.in_flight[0] += 1
        self.queue.join(leave, time() - float(started[1]))
        return True


def stacks_of(stuck: list[Handler]) -> Iterator[tuple[Handler, str]]:
    for greenlet, handler in handlers.running.items():
        if handler in stuck:
            yield handler, "".join(traceback.format_stack(greenlet.gr_frame))
