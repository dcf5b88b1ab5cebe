"""nginx shares a connection among clients, so each request on it gets a greenlet of its own."""

import os
import socket
from functools import partial
from time import time
from typing import Any

import gevent
from gevent.hub import Waiter

from headroom_runtime.worker.wsgi.connection import READ_SIZE, BaseConnection
from headroom_runtime.worker.wsgi.exchange import PROBE_LINES, Exchange

READABLE = 1


class GreenletExchange(Exchange):
    greenlet: Any = None
    sleep = staticmethod(gevent.sleep)

    def wait_in_loop_queue(self) -> None:
        self.server.queue.join((waiter := Waiter()).switch, time() - self.arrived)
        self.may_start = waiter.get()
        self.look_for_client()

    def begin(self) -> None:
        Exchange.begin(self)
        self.greenlet = gevent.getcurrent()
        self.owner = id(self.greenlet)  # what gevent has `threading.get_ident` give
        if self.account:
            self.server.meter.measure(self.account)

    def interrupt(self) -> None:
        self.server.hub.loop.run_callback(lambda: self.greenlet and self.greenlet.throw())

    def release(self) -> None:
        self.greenlet = None  # one that anything refers to is not used again
        Exchange.release(self)


class Connection(BaseConnection):
    def __init__(self, server: Any, sock: socket.socket) -> None:
        super().__init__(server, sock)
        self.number = sock.fileno()
        self.readable = server.hub.loop.io(self.number, READABLE)

    def close(self) -> None:
        self.readable.close()
        super().close()

    def await_request(self) -> None:
        """At the back of the line. Reading at once would keep all other connections waiting."""
        if self.ahead:
            self.server.hub.loop.run_callback(self._begin)
        else:
            self.readable.start(self._begin)

    def _begin(self) -> None:
        self.readable.stop()
        try:  # noqa: SIM105 (`suppress` is slower, and this runs for every request)
            self.ahead = self.ahead or os.read(self.number, READ_SIZE)  # gevent's socket could wait
        except OSError:
            pass
        server, data = self.server, self.ahead
        exchange = GreenletExchange(server, self.sock)
        must_join = server.state.queue.must_join and not data.startswith(PROBE_LINES)
        if must_join and b"\r\nX-Request-Start: " in data:
            server.queue.join(partial(self._resume, exchange), exchange.hold_unread(data))
            self.readable.start(self.readable.stop)  # cheaper than asking later if nginx left
        else:
            server.greenlets.run(partial(self.serve, exchange))

    def _resume(self, exchange: Exchange, may_start: bool) -> None:
        exchange.may_start = may_start
        exchange.may_have_left = self.readable.pending or not self.readable.active
        self.readable.stop()
        self.server.greenlets.run(partial(self.serve, exchange))
