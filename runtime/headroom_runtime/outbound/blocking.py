"""The client for code that blocks: Flask, `def` routes and jobs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import inf
from threading import RLock
from typing import Any

import httpx2

from headroom_runtime.admission.pools import BlockingPool, running_handler
from headroom_runtime.outbound import forks
from headroom_runtime.outbound.call import Call, Hosts, Slots, with_defaults
from headroom_runtime.telemetry.costs.accounts import Waiting


class DeadlineStream(httpx2.SyncByteStream):
    """A timeout is for each read, so a body that trickles in would never reach it."""

    def __init__(self, body: Any, call: Call[BlockingPool]) -> None:
        self.body, self.call = body, call

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.body:
            if self.call.time_left() <= 0:
                raise self.call.overdue()
            yield chunk

    def __getattr__(self, name: str) -> Any:
        return getattr(self.body, name)

    def close(self) -> None:
        self.body.close()


@contextmanager
def _timeouts_within(request: httpx2.Request, seconds: float) -> Iterator[None]:
    """They are put back in the same dict, from which a stream's later reads take theirs."""
    given = request.extensions["timeout"]
    within = request.extensions["timeout"] = dict(given)
    if seconds < inf:
        least = max(seconds, 0.001)  # a socket takes no negative timeout
        within.update({step: min(limit or inf, least) for step, limit in given.items()})
    try:
        yield
    finally:
        within.update(given)


class Client(httpx2.Client):
    def __init__(self, **options: Any) -> None:
        super().__init__(**with_defaults(options))
        threads = float(os.environ.get("HEADROOM_THREADS", "inf"))
        self.hosts, self.slots = Hosts(), Slots(BlockingPool, options, threads)
        forks.reset_in_children(self)

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        call = Call(request, self, self.slots, running_handler())
        try:
            with Waiting("outbound"):
                for seconds in call.waits():
                    call.slots.wait(call.ticket, seconds)
                while True:
                    with call.attempt(), _timeouts_within(request, call.time_left()):
                        reply = self._try(call, **options)
                        if not call.will_retry(reply):
                            return reply
                        reply.close()
                    time.sleep(call.pause)
        finally:
            call.slots.leave(call.ticket)

    def _try(self, call: Call[BlockingPool], stream: bool = False, **more: Any) -> httpx2.Response:
        reply = super().send(call.request, stream=True, **more)
        if not stream:
            reply.stream = DeadlineStream(reply.stream, call)
            try:
                reply.read()
            finally:
                reply.close()
        return reply


_client_of = cache(lambda _pid: Client())
# Making one costs a tenth of a second, and each thread that came meanwhile would make another.
_locks: dict[int, RLock] = {}  # by process, as a fork may copy one that is held


def client() -> Client:
    """The process's own. Do not close it."""
    with _locks.setdefault(os.getpid(), RLock()):
        return _client_of(os.getpid())
