"""Serve a WSGI app on threads. The main one runs no app code, so it can always answer probes."""

import socket
from functools import partial
from selectors import EVENT_READ, DefaultSelector
from threading import Lock
from time import monotonic

from headroom_runtime.admission.loop_queue import BEAT
from headroom_runtime.admission.pools import BlockingPool
from headroom_runtime.worker.base import SlotWorker
from headroom_runtime.worker.server import Server
from headroom_runtime.worker.wsgi.threads.connection import Connection
from headroom_runtime.worker.wsgi.threads.queue import ThreadPool
from headroom_runtime.worker.wsgi.threads.route_guesser import RouteGuesser


class ThreadServer(Server):
    def __init__(self, worker: SlotWorker) -> None:
        super().__init__(worker, BlockingPool)
        self.lock, self.routes, self.selector = Lock(), RouteGuesser(), DefaultSelector()
        self.pool = ThreadPool(self.state, self.lock, self.routes)
        self.app = worker.app.wsgi()

    def run(self) -> None:
        try:
            self.pool.start()
            self.routes.learn_flasks_routes()
            self.open()
            try:
                self._serve()
            finally:  # also after SIGQUIT
                self.prepare_to_exit()
        finally:
            self.pool.stop()

    def _serve(self) -> None:
        running = self.state.limits.running
        for _ in self.beats():
            with self.lock:
                self.beat()
                self.pool.beat()
                for handler in running:
                    self.routes.learn(handler.name()[1])
            next_beat = monotonic() + BEAT
            while (left := next_beat - monotonic()) > 0:
                for key, _events in self.selector.select(min(self.pool.turn(), left)):
                    key.data()
        with self.lock:
            awaited = [each for each in running if each.thread not in self.left_behind]
            for _handler, stack in self.stacks(awaited):
                self.report_cut_off("a request", stack=stack)

    def watch(self, listener: socket.socket) -> None:
        self.selector.register(listener, EVENT_READ, partial(self.accept, listener))

    def unwatch(self, listener: socket.socket) -> None:
        self.selector.unregister(listener)

    def connect(self, sock: socket.socket) -> None:
        Connection(self, sock).open()

    def has_work(self) -> bool:
        return len(self.pool.inboxes) - len(self.pool.idle) > len(self.left_behind)
