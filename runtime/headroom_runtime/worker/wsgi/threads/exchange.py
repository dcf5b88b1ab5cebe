"""Goes round a WSGI app that runs on real threads.

All bookkeeping is done under one lock, which stands in for an event loop. The app runs outside it.
"""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock, get_ident
from time import time
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from headroom_runtime.admission import pools
from headroom_runtime.admission.pools import Handler
from headroom_runtime.telemetry.costs import accounts
from headroom_runtime.telemetry.costs.accounts import Account, Strand
from headroom_runtime.worker.base import PLAN
from headroom_runtime.worker.wsgi.exchange import BaseExchange, BaseWrapper, handlers
from headroom_runtime.worker.wsgi.threads.route_guesser import Lanes

lock, lanes = Lock(), Lanes()
waited_for_thread = ContextVar("waited_for_thread", default=0.0)
pools.app_threads = PLAN.app_threads
pools.running_handler = lambda: handlers.running.get(get_ident())
if PLAN.max_queue_time:
    pools.current_handler = pools.running_handler


@contextmanager
def _unlocked() -> Iterator[None]:
    lock.release()
    try:
        yield
    finally:
        lock.acquire()


class Exchange(BaseExchange):
    runner, aside = staticmethod(get_ident), staticmethod(_unlocked)

    def open_account(self, weight: float) -> Account:
        account = accounts.open_account(self.name, weight, time() - self.arrived)
        account.spent["thread"] = waited = min(waited_for_thread.get(), account.spent["queue"])
        account.spent["queue"] -= waited
        self.strand = Strand(account, None, tuple)
        self.strand.take_thread()
        accounts.current.set(self.strand)
        return account

    def close_account(self, account: Account) -> None:
        self.strand.leave_thread(None)
        accounts.close(account)

    def release(self, seconds: float) -> None:
        with lock:
            lanes.learn(self.route)
            super().release(seconds)


class Wrapper(BaseWrapper):
    exchange = Exchange

    def __init__(self, app: WSGIApplication) -> None:
        self.app = app

    def admit(self, environ: WSGIEnvironment, start_response: StartResponse) -> BaseExchange | None:
        with lock:
            return super().admit(environ, start_response)


def stacks_of(wanted: list[Handler]) -> Iterator[tuple[Handler, str]]:
    frames = sys._current_frames()
    for thread, handler in handlers.running.items():
        if handler in wanted:
            yield handler, "".join(traceback.format_stack(frames[thread]))
