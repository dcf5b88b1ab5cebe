"""gunicorn's gevent worker, made fair to every connection and safe to stop."""

import logging
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

import gevent
from gevent.hub import set_hub, set_loop
from gevent.server import StreamServer
from gunicorn.workers.ggevent import GeventWorker

from headroom_runtime.worker.app import forks, startup_hooks
from headroom_runtime.worker.base import PLAN, RUN, SlotWorker
from headroom_runtime.worker.wsgi.connection import Connection, serve_connection
from headroom_runtime.worker.wsgi.gevent import costs
from headroom_runtime.worker.wsgi.gevent.fresh_greenlets import FreshGreenlets
from headroom_runtime.worker.wsgi.gevent.jobs import Jobs


def _log_failed_greenlet(_greenlet: object, _kind: object, error: Any, _trace: object) -> None:
    """gevent's own would print the error as it is, and the greenlet's arguments."""
    logging.getLogger("worker").error("a greenlet failed", exc_info=error)


class Listener(StreamServer):  # type: ignore[misc]
    def do_handle(self, sock: socket.socket, address: object) -> None:
        self.handle(sock, address)  # gevent's would close the socket when this returns


class Worker(SlotWorker, GeventWorker):  # type: ignore[misc]
    main_greenlet: Any = None

    def load_wsgi(self) -> None:
        # Only once gevent has patched.
        from headroom_runtime.worker.health.reports import Reports
        from headroom_runtime.worker.wsgi.exchange import bodies, handlers
        from headroom_runtime.worker.wsgi.gevent.exchange import Wrapper, stacks_of

        self.main_greenlet = gevent.getcurrent()
        startup_hooks.run()
        self.wsgi = Wrapper(self.app.wsgi(), PLAN.max_queue_time)
        self.reports = Reports(RUN, handlers, self.wsgi.queue.door, bodies, stacks_of)

    def locate_start(self, frame: FrameType) -> traceback.StackSummary:
        return super().locate_start(getattr(self.main_greenlet, "gr_frame", None) or frame)

    def run(self) -> None:
        """Unlike gunicorn's, this accepts every waiting connection, not one a turn of the loop."""
        self.connections: set[Connection] = set()
        self.greenlets = FreshGreenlets()
        self.jobs = Jobs(self.greenlets.busy)
        if PLAN.measures_costs:
            costs.install()
        self.hub = gevent.get_hub()
        self.hub.SYSTEM_ERROR = ()  # or `sys.exit()` in any greenlet would end the worker
        self.hub.print_exception = _log_failed_greenlet
        self.sockets.append(self.open_own_socket())
        forks.guard(self._socket_numbers, self._abandon_loop)
        servers = [Listener(sock, partial(serve_connection, self)) for sock in self.sockets]
        for server in servers:
            server.start()
        while self.alive and self.is_wanted(self.reports.handlers.started):
            self.tick()

        # Now each reply closes its connection, and nginx closes the idle ones. If we did, it
        # could be just as nginx sends a POST, which it must not send again.
        self.alive = False
        deadline = self.drain_deadline()
        self.tick()
        for server in servers:
            with suppress(OSError):
                while waiting := server.do_read():
                    server.do_handle(*waiting)
            server.close()
        while (self.connections or self.jobs.unfinished()) and time.time() < deadline:
            self.tick()
        self.jobs.cut_off()
        self.prepare_to_exit(deadline)

    def tick(self) -> None:
        self.beat()
        gevent.sleep(0.1)

    def _socket_numbers(self) -> Iterator[int]:
        for sock in (*self.sockets, *(connection.sock for connection in self.connections)):
            yield sock.fileno()

    def _abandon_loop(self) -> None:
        """A child gets a new loop when it first waits, so no other greenlet ever runs in it."""
        self.hub.loop.destroy()
        set_loop(None)
        set_hub(None)
