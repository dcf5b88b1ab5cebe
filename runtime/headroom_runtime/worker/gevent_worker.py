"""gunicorn's gevent worker, made fair to every connection and safe to stop."""

import time
from functools import partial

import gevent
from gevent.pool import Pool
from gevent.server import StreamServer
from gunicorn.workers.ggevent import GeventWorker

from headroom_runtime.worker.base import PLAN, SlotWorker
from headroom_runtime.worker.watchdog import Watchdog
from headroom_runtime.worker.wsgi_connection import serve_connection


class Worker(SlotWorker, GeventWorker):  # type: ignore[misc]
    def load_wsgi(self) -> None:
        from headroom_runtime.worker.wsgi import Wrapper  # only once gevent has patched

        self.wsgi = Wrapper(self.app.wsgi(), PLAN.max_queue_time)

    def run(self) -> None:
        """Unlike gunicorn's, this accepts every waiting connection, not one a turn of the loop."""
        connections = Pool()
        servers = []
        for listener in (*self.sockets, self.open_own_socket()):
            servers.append(
                StreamServer(listener, partial(serve_connection, self), spawn=connections)
            )
            servers[-1].start()
        self.watchdog = Watchdog()
        while self.alive and not self.is_orphan():
            self.tick()

        # Now each reply closes its connection, and nginx closes the idle ones. If we did, it
        # could be just as nginx sends a POST, which it must not send again.
        self.alive = False
        deadline = self.drain_deadline()
        self.tick()
        for server in servers:
            server.do_read()
            server.close()
        while connections and time.time() < deadline:
            self.tick()
        if connections:
            self.log.warning("out of time; ending %d requests", len(connections))
            connections.kill(timeout=0.5)

    def tick(self) -> None:
        self.tmp.notify()
        self.watchdog.beat()
        gevent.sleep(0.1)
