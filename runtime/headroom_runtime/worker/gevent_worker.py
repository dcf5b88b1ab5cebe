"""The worker for a WSGI app on greenlets. gunicorn's own class has gevent patch the process."""

import os
import threading
import traceback
from types import FrameType, SimpleNamespace
from typing import Any, ClassVar

import gevent
from gunicorn import arbiter
from gunicorn.workers.ggevent import GeventWorker

from headroom_runtime.worker.base import SlotWorker


class Worker(SlotWorker, GeventWorker):  # type: ignore[misc]
    main_greenlet: Any = None
    imported_threads: ClassVar[dict[int, threading.Thread]] = {}

    def preload(self, master: Any) -> None:
        # The master keeps the plain functions. With gevent's, it would run the app's greenlets
        # whenever it slept, and the event loop would take the news of a worker's death.
        for name in ("os", "signal", "time"):
            setattr(arbiter, name, SimpleNamespace(**vars(getattr(arbiter, name))))
        self.patch()
        os.register_at_fork(after_in_child=gevent.reinit)
        super().preload(master)
        # The import's threads are greenlets, and go on in each worker. Python must not see them
        # at the fork, or it would mark them as ended.
        for ident, thread in list(threading._active.items()):  # type: ignore[attr-defined]
            if thread is not threading.main_thread():
                self.imported_threads[ident] = threading._active.pop(ident)  # type: ignore[attr-defined]
                threading._dangling.discard(thread)  # type: ignore[attr-defined]

    def init_process(self) -> None:
        threading._active.update(self.imported_threads)  # type: ignore[attr-defined]
        super().init_process()

    def load_wsgi(self) -> None:
        # The libraries that it imports must find the process patched.
        from headroom_runtime.worker.wsgi.gevent.server import GeventServer

        self.main_greenlet = gevent.getcurrent()
        self.server = GeventServer(self)

    def locate_start(self, frame: FrameType) -> traceback.StackSummary:
        return super().locate_start(getattr(self.main_greenlet, "gr_frame", None) or frame)
