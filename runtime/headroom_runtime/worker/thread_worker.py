"""The worker for a WSGI app on real threads."""

from headroom_runtime.worker.base import SlotWorker
from headroom_runtime.worker.wsgi.threads.server import ThreadServer


class Worker(SlotWorker):
    def load_wsgi(self) -> None:
        self.server = ThreadServer(self)
