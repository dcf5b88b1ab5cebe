"""Serve a WSGI app from gevent's loop."""

import logging
import socket
import traceback
from collections.abc import Iterator
from types import CodeType
from typing import Any, cast

import gevent
from gevent.hub import set_hub, set_loop

from headroom_runtime.admission.loop_queue import BEAT
from headroom_runtime.admission.pools import BlockingPool, Handler, current_handler
from headroom_runtime.telemetry.costs import stacks
from headroom_runtime.telemetry.costs.on_gevent import GreenletMeter
from headroom_runtime.worker.app import startup_hooks
from headroom_runtime.worker.base import SlotWorker
from headroom_runtime.worker.server import TIME_TO_UNWIND, Server
from headroom_runtime.worker.wsgi.gevent.connection import READABLE, Connection
from headroom_runtime.worker.wsgi.gevent.fresh_greenlets import FreshGreenlets
from headroom_runtime.worker.wsgi.gevent.jobs import Jobs
from headroom_runtime.worker.wsgi.gevent.queue import GreenletQueue


def _log_failed_greenlet(_greenlet: object, _kind: object, error: Any, _trace: object) -> None:
    """gevent's own would print the error as it is, and the greenlet's arguments."""
    logging.getLogger("worker").error("a greenlet failed", exc_info=error)


def _stack_of(greenlet: Any) -> str:
    return "".join(traceback.format_stack(greenlet.gr_frame)) if greenlet.gr_frame else ""


class GeventServer(Server):
    def __init__(self, worker: SlotWorker) -> None:
        super().__init__(worker, BlockingPool)
        startup_hooks.run()
        self.app = worker.app.wsgi()
        self.hub, self.queue = gevent.get_hub(), GreenletQueue(self.state.queue)
        self.watchers: dict[socket.socket, Any] = {}

    def run(self) -> None:
        self.greenlets = FreshGreenlets()
        self.jobs = Jobs(self.greenlets.busy)
        self.meter = GreenletMeter(self.state.ledger) if self.state.plan.measures_costs else None
        self.hub.SYSTEM_ERROR = ()  # or `sys.exit()` in any greenlet would end the worker
        self.hub.print_exception = _log_failed_greenlet
        self.open()
        for _ in self.beats():
            self.beat()
            gevent.sleep(BEAT)
        unfinished = self.jobs.unfinished()
        for job in unfinished:
            kind = "a request" if job in self.greenlets.busy else "a greenlet"
            self.report_cut_off(kind, stack=_stack_of(job))
        gevent.killall(unfinished, block=False)
        gevent.joinall(unfinished, timeout=TIME_TO_UNWIND)
        self.prepare_to_exit()

    def watch(self, listener: socket.socket) -> None:
        self.watchers[listener] = self.hub.loop.io(listener.fileno(), READABLE)
        self.watchers[listener].start(self.accept, listener)

    def unwatch(self, listener: socket.socket) -> None:
        self.watchers.pop(listener).close()

    def connect(self, sock: socket.socket) -> None:
        Connection(self, sock).await_request()

    def has_work(self) -> bool:
        return bool(self.jobs.unfinished())

    def stacks(self, handlers: list[Any]) -> Iterator[tuple[Handler, str]]:
        return ((each, _stack_of(each.greenlet)) for each in handlers)

    def handler_on_the_loop(self) -> Handler | None:
        """Only the greenlet that is running has no saved frame."""
        running: list[Any] = list(self.state.limits.running)
        return next((each for each in running if not getattr(each.greenlet, "gr_frame", 1)), None)

    def request_in_hand(self) -> Handler | None:
        """A greenlet inherits no context, but it knows which one spawned it."""
        greenlet: Any = gevent.getcurrent()
        while greenlet is not None:
            handler = (greenlet.gr_context or {}).get(current_handler)
            if handler in self.state.limits.running:
                return cast(Handler, handler)
            spawner = getattr(greenlet, "spawning_greenlet", None)
            greenlet = spawner and spawner()
        return None

    def put_off(self) -> Iterator[str | CodeType]:
        yield from super().put_off()
        for job in list(self.jobs.spawned):
            if job.spawning_greenlet() not in self.greenlets.busy:
                yield from (frame.f_code for frame in stacks.ending_at(job.gr_frame)[:1])

    def abandon_loop(self) -> None:
        """A child gets a new loop when it first waits, so no other greenlet ever runs in it."""
        self.hub.loop.destroy()
        set_loop(None)
        set_hub(None)
