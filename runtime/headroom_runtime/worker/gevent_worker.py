"""gunicorn's gevent worker, made fair to every connection and safe to stop."""

import time
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import gevent
from gevent.pool import Pool
from gevent.server import StreamServer
from gunicorn.http.errors import ParseException
from gunicorn.workers.ggevent import GeventWorker

from headroom_runtime.worker.base import PLAN, SlotWorker
from headroom_runtime.worker.protocol import last_words
from headroom_runtime.worker.watchdog import Watchdog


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
                StreamServer(listener, partial(self.handle, listener), spawn=connections)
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

    def timeout_ctx(self) -> AbstractContextManager[None]:
        return nullcontext()  # only nginx closes idle connections

    def handle_request(self, listener_name: str, req: Any, sock: Any, addr: Any) -> None:
        super().handle_request(listener_name, req, sock, addr)
        # Go to the back of the line: a busy connection's next request is often there already,
        # and reading it at once would keep all the others waiting.
        if self.alive:
            sock._wait(sock._read_event)

    def handle_error(self, req: Any, client: Any, addr: Any, exc: BaseException) -> None:
        if isinstance(exc, gevent.GreenletExit):
            return
        malformed = req is None and isinstance(exc, ParseException)
        if not malformed:
            self.log.error("the app raised an exception", exc_info=exc)
        with suppress(OSError):
            client.sendall(last_words(400 if malformed else 500))
