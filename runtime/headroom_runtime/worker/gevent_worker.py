"""The worker for a WSGI app on greenlets. gunicorn's own class has gevent patch the process."""

import traceback
from types import FrameType
from typing import Any

import gevent
from gunicorn.workers.ggevent import GeventWorker

from headroom_runtime.worker.base import SlotWorker


class Worker(SlotWorker, GeventWorker):  # type: ignore[misc]
    main_greenlet: Any = None

    def load_wsgi(self) -> None:
        # The libraries that it imports must find the process patched.
        from headroom_runtime.worker.wsgi.gevent.server import GeventServer

        self.main_greenlet = gevent.getcurrent()
        self.server = GeventServer(self)

    def locate_start(self, frame: FrameType) -> traceback.StackSummary:
        return super().locate_start(getattr(self.main_greenlet, "gr_frame", None) or frame)
