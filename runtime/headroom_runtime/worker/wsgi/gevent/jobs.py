"""Keep track of the greenlets that requests start. A drain waits for them, as for requests."""

import threading
from functools import wraps
from typing import Any
from weakref import WeakSet

from gevent import Greenlet, getcurrent


class Jobs:
    def __init__(self, requests: set[Greenlet]) -> None:
        self.requests = requests
        self.spawned: WeakSet[Greenlet] = WeakSet()
        Greenlet.add_spawn_callback(self._note_spawn)
        # Python's own class. On gevent's subclass, this would take the place of Timer's __init__.
        thread_class: Any = threading.Thread.__mro__[-2]
        make_thread = thread_class.__init__

        # Python takes a greenlet for a daemon thread, and a new thread inherits that. So a
        # handler's thread would be dropped at exit, unlike on any server with real threads.
        @wraps(make_thread)
        def make_lasting_thread(thread: threading.Thread, *args: Any, **options: Any) -> None:
            if options.get("daemon") is None and getcurrent() in self.requests:
                options["daemon"] = False
            make_thread(thread, *args, **options)

        thread_class.__init__ = make_lasting_thread

    def unfinished(self) -> list[Greenlet]:
        # Python itself waits for threads, and knows which are daemons or idle in a pool.
        threads = {t.ident for t in threading.enumerate() if not t.name.startswith("Dummy-")}
        spawned = [job for job in self.spawned if not job.dead and id(job) not in threads]
        return [*self.requests, *spawned]

    def _note_spawn(self, greenlet: Greenlet) -> None:
        # Socket.IO's greenlets run for ever. On real threads it marks them as daemons.
        if type(greenlet).__module__.startswith("engineio."):
            return
        if (current := getcurrent()) in self.requests or current in self.spawned:
            self.spawned.add(greenlet)
