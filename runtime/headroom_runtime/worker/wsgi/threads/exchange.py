"""One request on a real thread.

All bookkeeping is done under one lock, which stands in for an event loop. The app runs outside it.
"""

import socket
import time
from threading import get_ident
from typing import Any

from headroom_runtime.telemetry.costs import accounts
from headroom_runtime.worker.wsgi.exchange import Exchange


class ThreadExchange(Exchange):
    waited_for_thread = 0.0
    runner: accounts.Runner | None = None

    def __init__(self, server: Any, sock: socket.socket) -> None:
        super().__init__(server.state, sock)
        self.lock, self.routes = server.lock, server.routes

    def take_steps(self) -> None:
        self.thread = get_ident()
        with self.lock:
            for step in self.admit():
                self.lock.release()
                try:
                    step()
                finally:
                    self.lock.acquire()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def begin(self) -> None:
        super().begin()
        if account := self.account:
            account.spent["thread"] = min(self.waited_for_thread, account.spent["queue"])
            account.spent["queue"] -= account.spent["thread"]
            self.runner = accounts.Runner(account, None, tuple)
            self.runner.take_thread()
            accounts.current.set(self.runner)

    def release(self) -> None:
        with self.lock:
            if self.is_admitted:
                self.routes.learn(self.route())
            if self.runner:
                self.runner.leave_thread(None)
            super().release()
