"""One request on a real thread.

All bookkeeping is done under one lock, which stands in for an event loop. The app runs outside it.
"""

import time
from threading import get_ident
from typing import Any

from headroom_runtime.telemetry.costs import accounts
from headroom_runtime.worker.wsgi.exchange import Exchange


class ThreadExchange(Exchange):
    connection: Any  # whose `ahead` holds its first bytes while it waits
    in_pool_since = waited_for_thread = 0.0
    sleep = staticmethod(time.sleep)
    runner: accounts.Runner | None = None

    def take_steps(self) -> None:
        self.thread = self.owner = get_ident()
        with self.server.lock:
            for step in self.admit():
                self.server.lock.release()
                try:
                    step()
                finally:
                    self.server.lock.acquire()

    def begin(self) -> None:
        super().begin()
        if account := self.account:
            account.spent["thread"] = min(self.waited_for_thread, account.spent["queue"])
            account.spent["queue"] -= account.spent["thread"]
            self.runner = accounts.Runner(account, None, tuple)
            self.runner.take_thread()
            accounts.current.set(self.runner)

    def interrupt(self) -> None:
        """Nothing can wake a thread that waits."""
        self.server.left_behind.add(self.thread)
        self.server.connections.discard(self.connection)

    def release(self) -> None:
        with self.server.lock:
            if self.is_interrupted:
                self.server.left_behind.remove(self.thread)
            if self.is_admitted:
                self.server.routes.learn(self.route())
            if self.runner:
                self.runner.leave_thread(None)
            super().release()
