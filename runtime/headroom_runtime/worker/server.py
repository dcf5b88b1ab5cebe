"""A worker's life: it accepts connections for as long as it is wanted, and then drains.

A subclass for each kind of worker runs the loop, and calls `beat` and waits at each of `beats`.
"""

import gc
import logging
import os
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic, time
from types import CodeType
from typing import Any

from headroom_runtime import logs
from headroom_runtime.admission.limits import SharedCounts
from headroom_runtime.admission.pools import Handler, Pool, current_handler
from headroom_runtime.telemetry.heap import reading_other_threads
from headroom_runtime.worker.app import django_routes, forks
from headroom_runtime.worker.app.warm_up import warm_up
from headroom_runtime.worker.base import SlotWorker
from headroom_runtime.worker.health.exiting import limit_exit
from headroom_runtime.worker.health.garbage import Garbage
from headroom_runtime.worker.health.monitor import Monitor
from headroom_runtime.worker.state import State
from headroom_runtime.worker.streams.watch import StreamWatch

log = logging.getLogger("worker")

PAUSE_AFTER_FAILED_ACCEPT = 0.5
TIME_TO_UNWIND = 0.5  # for what has been cut off


class Server:
    # What each kind of worker supplies.
    watch: Callable[[socket.socket], None]  # has `accept` called whenever it is readable
    unwatch: Callable[[socket.socket], None]
    connect: Callable[[socket.socket], None]
    has_work: Callable[[], bool]  # whether a request, or anything that one started, still runs

    def __init__(self, worker: SlotWorker, pool_class: type[Pool]) -> None:
        self.worker, preloaded = worker, worker.preloaded
        self.state: State = preloaded.state if preloaded else State(worker.run_dir, pool_class)
        self.connections: set[Any] = set()
        self.unwatched: dict[socket.socket, float] = {}  # listeners, with when to watch them again
        self.deadline = 0.0
        self.garbage = Garbage()
        self.streams = StreamWatch(self.state)
        self.left_behind: set[int] = set()  # the threads of streams that a drain has ended

    def open(self) -> None:
        """Call once the app has started: this tells nginx and `serve` that the worker is up."""
        worker = self.worker
        logs.reclaim()
        warm_up()
        django_routes.follow()
        self.monitor = Monitor(self.state, worker, self.stacks, self)
        worker.watchdog.on_block = lambda: self.monitor.reports.blame(self.handler_on_the_loop())
        # What was imported lives for good; spare the collector from walking it again and again.
        gc.collect()
        gc.freeze()
        # Again, as a full collection waits for a quarter as many new objects as the last one kept.
        gc.collect()
        self.state.limits.shared = SharedCounts(worker.generation.counts, worker.slot)
        self.listeners = worker.take_slot()
        for listener in self.listeners:
            listener.setblocking(False)
        worker.watchdog.on_alive = self._show_alive
        self.unwatched = dict.fromkeys(self.listeners, 0)
        forks.in_each_child(self._become_child)

    def beats(self) -> Iterator[None]:
        while self.worker.alive and self.worker.has_slot():
            self.monitor.recycler.check(self.state.limits.started, self.monitor.reports.stuck)
            yield
        if not self.worker.has_slot():
            self.state.limits.shared = SharedCounts()
        # Now each reply closes its connection, and nginx closes the idle ones. If we did, it
        # could be just as nginx sends a POST, which it must not send again.
        self.state.is_draining = True
        self.deadline = self.worker.stop_deadline() or time() + self.state.plan.graceful_timeout
        yield
        while self.listeners:
            self.accept(listener := self.listeners.pop())
            if self.unwatched.pop(listener, None) is None:
                self.unwatch(listener)
            listener.close()
        while (self.connections or self.has_work()) and time() < self.deadline:
            yield

    def beat(self) -> None:
        self.worker.beat()
        self.monitor.beat()
        self.streams.beat(self.deadline or self.worker.stop_deadline())
        for listener, when in list(self.unwatched.items()):
            if when <= monotonic():
                del self.unwatched[listener]
                self.watch(listener)

    def accept(self, listener: socket.socket) -> None:
        """Take every waiting connection. One a turn would starve new ones while turns are long."""
        try:
            while True:
                self.connect(listener.accept()[0])
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except OSError as error:  # the listener stays readable, so the loop would spin
            log.error("cannot accept a connection: %s", error.strerror)
            if listener not in self.unwatched:
                self.unwatch(listener)
            self.unwatched[listener] = monotonic() + PAUSE_AFTER_FAILED_ACCEPT

    def report_cut_off(self, kind: str, **extra: str) -> None:
        log.warning("GRACEFUL_TIMEOUT is over; cutting off %s", kind, extra=extra)

    def prepare_to_exit(self) -> None:
        self.worker.expect_silence(self.state.plan.gunicorn_stop_time)
        self.worker.watchdog.stand_down()
        self.monitor.stop()
        limit_exit(self.deadline, self.left_behind)

    def _show_alive(self) -> None:
        if not self.state.is_draining:
            with suppress(OSError):  # the folder has been deleted, which `serve` reports
                os.utime(self.worker.generation.heartbeat)

    def _become_child(self) -> None:
        if not self.state.is_forked_child:
            self.state.is_forked_child = True
            forks.detach([*self.listeners, *map(self.socket_of, self.connections)])
            self.abandon_loop()

    def stacks(self, handlers: list[Handler]) -> Iterator[tuple[Handler, str]]:
        """Of those that are running on a thread."""
        with reading_other_threads():
            frames = sys._current_frames()
            texts = {
                handler: "".join(traceback.format_stack(frame))
                for handler in handlers
                if (frame := frames.get(handler.thread or 0))
            }
        yield from texts.items()

    def handler_on_the_loop(self) -> Handler | None:
        """Asked from the watchdog's thread, while the loop is blocked."""
        return None

    def runs_a_request(self) -> bool:
        """Whether the loop does. Asked from the profiler's thread."""
        return self.handler_on_the_loop() in self.state.limits.running

    def request_in_hand(self) -> Handler | None:
        """Asked on the loop, in the middle of whatever it is running."""
        handler = current_handler.get()
        return handler if handler in self.state.limits.running else None

    def put_off(self) -> Iterator[str | CodeType]:
        """The route of each handler that runs after its reply, and the code of each lone task."""
        running = self.state.limits.running
        return (" ".join(each.name()) for each in list(running) if each.stage == "replied")

    def socket_of(self, connection: Any) -> Any:
        return connection.sock

    def abandon_loop(self) -> None:
        """In a forked child, so that it runs no other request."""
