"""Give each request a greenlet with no past: no ContextVar, thread-local, link or timeout.

Making one costs a tenth of a small request, as Python maps memory for its stack. So one is used
again if nothing can tell: no object refers to it, even weakly, and nothing was stored on it.
"""

from collections.abc import Callable
from sys import getrefcount
from weakref import getweakrefcount

from gevent import Greenlet, get_hub, getcurrent

MOST_SPARES = 256


class FreshGreenlets:
    def __init__(self) -> None:
        self.hub = get_hub()
        self.busy: set[Greenlet] = set()
        self.used: list[Greenlet] = []
        self.spare: list[Greenlet] = []
        # Just before the loop sleeps, so that a request's thread-locals do not linger.
        self.before_sleep = self.hub.loop.prepare(ref=False)
        self.before_sleep.start(self._sort_used)
        self.untouched: tuple[int, ...] = ()
        self.hub.loop.run_callback(self.run, lambda: None)  # shows what is untouched

    def run(self, job: Callable[[], None]) -> None:
        """Call from the hub. It returns when the job ends or waits."""
        if self.used:
            self._sort_used()
        if self.spare:
            self.spare.pop().switch(job)
        else:
            Greenlet(self._run_jobs, [job]).switch()

    def _run_jobs(self, first: list[Callable[[], None] | None]) -> None:
        current, job = getcurrent(), first.pop()
        while job:
            current.spawn_tree_locals = {}  # or it would share the hub's
            self.busy.add(current)
            try:
                job()
            finally:
                self.busy.remove(current)
            del job
            self.used.append(current)
            current.gr_context = None
            job = self.hub.switch()

    def _sort_used(self) -> None:
        while self.used:
            greenlet = self.used.pop()
            traces = (
                getrefcount(greenlet),
                getweakrefcount(greenlet),
                greenlet.has_links(),
                len(vars(greenlet)),
            )
            self.untouched = self.untouched or traces
            if traces != self.untouched or greenlet.dead or len(self.spare) == MOST_SPARES:
                greenlet.switch(None)  # it ends
            else:
                self.spare.append(greenlet)
