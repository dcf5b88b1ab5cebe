"""UvicornWorker, made to accept connections under load and safe to stop."""

import asyncio
import contextvars
import logging
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, ClassVar

from anyio.to_thread import current_default_thread_limiter
from uvicorn.server import Server
from uvicorn_worker import UvicornWorker

from headroom_runtime.worker.app import forks
from headroom_runtime.worker.asgi.http.connection import Connection
from headroom_runtime.worker.asgi.jobs import (
    await_stack,
    cut_off,
    stacks_of,
    started_by_requests,
)
from headroom_runtime.worker.base import PLAN, RUN, SlotWorker

log = logging.getLogger("worker")

PAUSE_AFTER_FAILED_ACCEPT = 0.5


def _hide_secrets(record: logging.LogRecord) -> bool:
    """A WebSocket's handshake is logged with its query, and at "debug" so is every header."""
    if '"WebSocket %s"' in str(record.msg) and isinstance(record.args, tuple):
        client, target, *rest = record.args
        record.args = (client, str(target).partition("?")[0], *rest)
    return record.levelno > logging.DEBUG


class Worker(SlotWorker, UvicornWorker):  # type: ignore[misc]
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {
        "loop": "uvloop",
        "ws_ping_interval": PLAN.websocket_ping,
        # nginx and asgi.py see to these.
        "access_log": False,
        "date_header": False,
        "server_header": False,
        "proxy_headers": False,
    }
    server: "SlotServer | None" = None

    def load_wsgi(self) -> None:
        # In the worker, never in the master.
        from headroom_runtime.worker.asgi import exchange
        from headroom_runtime.worker.health.reports import Reports

        logging.getLogger("uvicorn.error").propagate = True
        logging.getLogger("uvicorn.error").addFilter(_hide_secrets)
        app = self.app.wsgi()
        self.config.app = exchange.for_uvicorn(app)
        self.new_connection = partial(Connection, app, exchange.Exchange)
        self.reports = Reports(
            RUN, exchange.handlers, exchange.queue.door, exchange.bodies, stacks_of
        )

    def trace_requests(self) -> None:
        from headroom_runtime.worker.asgi.traces import traced

        app, exchange = self.new_connection.args
        self.new_connection = partial(Connection, traced(app), exchange)

    def locate_start(self, frame: FrameType) -> traceback.StackSummary:
        waiting = self.server and self.server.lifespan_task()
        return await_stack(waiting) if waiting else super().locate_start(frame)

    def run(self) -> None:
        server = self.server = SlotServer(self)
        with asyncio.Runner(loop_factory=self.config.get_loop_factory()) as runner:
            loop = runner.get_loop()
            serving = loop.create_task(server.serve())
            while not serving.done():
                try:
                    loop.run_until_complete(serving)
                except (SystemExit, KeyboardInterrupt):
                    # asyncio lets these out of any task, such as one in which middleware runs a
                    # handler. Whoever awaits that task gets the exception too.
                    pass
                finally:
                    if forks.in_child:
                        forks.end_child(None)
            serving.result()
            self.prepare_to_exit(server.deadline)


def _abandon(loop: asyncio.AbstractEventLoop) -> None:
    """In a forked child. A loop that is only stopped still runs the other tasks of that turn."""
    loop.stop()
    loop.set_exception_handler(lambda *_: forks.end_child(None))
    if task := asyncio.current_task(loop):
        with suppress(RuntimeError):  # Python 3.14 has left it already
            asyncio._leave_task(loop, task)  # so that the end of this step is an error


class SlotServer(Server):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.config)
        self.worker = worker
        self.clean_context = contextvars.copy_context()
        self.loop: asyncio.AbstractEventLoop | None = None

    def lifespan_task(self) -> asyncio.Task[Any] | None:
        """While it waits. If it is running, the thread's own stack says where."""
        if not self.loop or asyncio.current_task(self.loop):
            return None
        tasks = asyncio.all_tasks(self.loop)
        return next((task for task in tasks if "LifespanOn.main" in repr(task.get_coro())), None)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self.loop = asyncio.get_running_loop()
        current_default_thread_limiter().total_tokens = PLAN.app_threads
        await super().startup(sockets=[])
        shared = [listener.sock for listener in self.worker.sockets]
        self.listeners = [*shared, self.worker.open_own_socket()]
        forks.guard(self._socket_numbers, partial(_abandon, self.loop))
        for listener in self.listeners:
            listener.setblocking(False)
            self._listen(listener)

    def _listen(self, listener: socket.socket) -> None:
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener, self._accept_all, listener)

    def _accept_all(self, listener: socket.socket) -> None:
        """uvloop accepts one connection a turn, which starves new ones while turns are long."""
        loop, tasks = asyncio.get_running_loop(), self.server_state.tasks
        new_connection = partial(self.worker.new_connection, self)
        try:
            while True:
                opening = loop.connect_accepted_socket(new_connection, listener.accept()[0])
                task: asyncio.Task[Any] = loop.create_task(opening)
                tasks.add(task)
                task.add_done_callback(tasks.discard)
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except OSError as error:  # the listener stays readable, so the loop would spin
            log.error("cannot accept a connection: %s", error.strerror)
            loop.remove_reader(listener)
            loop.call_later(PAUSE_AFTER_FAILED_ACCEPT, self._listen, listener)

    def _socket_numbers(self) -> Iterator[int]:
        yield from (listener.fileno() for listener in self.listeners)
        for connection in self.server_state.connections:
            if sock := connection.transport.get_extra_info("socket"):
                yield sock.fileno()

    async def on_tick(self, counter: int) -> bool:
        self.worker.beat()
        return self.should_exit or not self.worker.is_wanted(self.worker.reports.handlers.started)

    def handle_exit(self, sig: int, frame: object) -> None:
        self.should_exit = True  # uvicorn's would die by the signal later, skipping `atexit`

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Now each reply closes its connection, and nginx closes the idle ones. If we did, it
        # could be just as nginx sends a POST, which it must not send again.
        state, self.deadline = self.server_state, self.worker.drain_deadline()
        state.lame_duck = True
        for connection in list(state.connections):
            connection.retire(within=1)
        await asyncio.sleep(0.1)
        for listener in self.listeners:
            self._accept_all(listener)
            asyncio.get_running_loop().remove_reader(listener)
            listener.close()
        while time.time() < self.deadline and (
            state.connections or state.tasks or started_by_requests()
        ):
            self.worker.beat()
            await asyncio.sleep(0.1)
        self.worker.watchdog.stand_down()
        self.force_exit = True  # uvicorn then closes the WebSockets, and leaves the rest to us
        await super().shutdown()
        await cut_off(started_by_requests(), state.tasks)
        await self.lifespan.shutdown()
