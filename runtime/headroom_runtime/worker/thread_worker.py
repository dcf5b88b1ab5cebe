"""gunicorn's threaded worker. Its main thread runs no app code, so it can always answer probes."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from selectors import EVENT_READ

from gunicorn.workers.gthread import ThreadWorker

from headroom_runtime.admission.loop_queue import BEAT
from headroom_runtime.worker.app import forks
from headroom_runtime.worker.base import RUN, SlotWorker

log = logging.getLogger("worker")


class Worker(SlotWorker, ThreadWorker):  # type: ignore[misc]
    def load_wsgi(self) -> None:
        # In the worker, never in the master.
        from headroom_runtime.worker.health.reports import Reports
        from headroom_runtime.worker.wsgi.exchange import bodies, handlers
        from headroom_runtime.worker.wsgi.threads import exchange
        from headroom_runtime.worker.wsgi.threads.connection import Connection
        from headroom_runtime.worker.wsgi.threads.queue import ThreadQueue

        self.wsgi = exchange.Wrapper(self.app.wsgi())
        self.lock, self.lanes, self.queue = exchange.lock, exchange.lanes, ThreadQueue()
        self.new_connection, self.connections = Connection, set[Connection]()
        self.reports = Reports(RUN, handlers, self.queue.door, bodies, exchange.stacks_of)

    def run(self) -> None:
        deadline = 0.0
        try:
            self.queue.start()
            self.sockets.append(self.open_own_socket())
            forks.guard(self._socket_numbers, lambda: None)  # a child has only the forking thread
            self.unheard = list(self.sockets)
            while self.alive and self.is_wanted(self.reports.handlers.started):
                self.tick()
            deadline = self.drain_deadline()
            self._drain(deadline)
        finally:
            self.queue.stop()
            self.prepare_to_exit(deadline)

    def tick(self) -> None:
        with self.lock:
            self.beat()
            self.queue.beat()
            for handler in self.reports.handlers.running.values():
                self.lanes.learn(handler.name()[1])
        while self.unheard:
            (listener := self.unheard.pop()).setblocking(False)
            self.poller.register(listener, EVENT_READ, self.accept)
        next_beat = time.monotonic() + BEAT
        while (left := next_beat - time.monotonic()) > 0:
            self.wait_for_and_dispatch_events(min(self.queue.turn(), left))

    def accept(self, listener: socket.socket) -> None:
        """Unlike gunicorn's, this takes every waiting connection."""
        try:
            while True:
                self.new_connection(self, listener.accept()[0]).open()
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except OSError as error:  # the listener stays readable, so the loop would spin
            log.error("cannot accept a connection: %s", error.strerror)
            with suppress(KeyError):
                self.unheard.append(self.poller.unregister(listener).fileobj)

    def _drain(self, deadline: float) -> None:
        # Now each reply closes its connection, and nginx closes the idle ones. If we did, it
        # could be just as nginx sends a POST, which it must not send again.
        self.alive = False
        self.tick()
        for listener in self.sockets:
            with suppress(KeyError):
                self.poller.unregister(listener)
            self.accept(listener)
            listener.close()
        self.sockets.clear()
        self.unheard.clear()
        while (self.connections or self.queue.line.held) and time.time() < deadline:
            self.tick()
        with self.lock:
            for _, stack in self.reports.stacks(list(self.reports.handlers.running.values())):
                message = "GRACEFUL_TIMEOUT is over; cutting off a request"
                log.warning(message, extra={"stack": stack})

    def _socket_numbers(self) -> Iterator[int]:
        for sock in (*self.sockets, *(connection.sock for connection in self.connections)):
            with suppress(AttributeError):  # gunicorn's listener, just closed
                yield sock.fileno()
