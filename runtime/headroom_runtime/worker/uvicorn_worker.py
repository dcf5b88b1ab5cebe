"""UvicornWorker, made to accept connections under load and safe to stop."""

import asyncio
import logging
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from uvicorn.server import Server
from uvicorn_worker import UvicornWorker

from headroom_runtime.worker.asgi_connection import Connection
from headroom_runtime.worker.base import PLAN, SlotWorker
from headroom_runtime.worker.watchdog import Watchdog


class Worker(SlotWorker, UvicornWorker):  # type: ignore[misc]
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {
        "loop": "uvloop",
        "timeout_graceful_shutdown": 0.1,  # by then `shutdown` below has waited
        "ws_ping_interval": PLAN.websocket_ping,
        # nginx and asgi.py see to these.
        "access_log": False,
        "date_header": False,
        "server_header": False,
        "proxy_headers": False,
    }

    def load_wsgi(self) -> None:
        from headroom_runtime.worker import asgi  # in the worker, never in the master

        logging.getLogger("uvicorn.error").propagate = True
        app = self.app.wsgi()
        self.config.app = asgi.for_uvicorn(app)
        self.new_connection = partial(Connection, app, asgi.Exchange)

    async def _serve(self) -> None:
        await SlotServer(self).serve()


class SlotServer(Server):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.config)
        self.worker = worker

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        shared = [listener.sock for listener in self.worker.sockets]
        self.listeners = [*shared, self.worker.open_own_socket()]
        for listener in self.listeners:
            listener.setblocking(False)
            asyncio.get_running_loop().add_reader(listener, self._accept_all, listener)
        self.watchdog = Watchdog()

    def _accept_all(self, listener: socket.socket) -> None:
        """uvloop accepts one connection a turn, which starves new ones while turns are long."""
        loop, tasks = asyncio.get_running_loop(), self.server_state.tasks
        new_connection = partial(self.worker.new_connection, self)
        with suppress(BlockingIOError, ConnectionAbortedError):
            while True:
                opening = loop.connect_accepted_socket(new_connection, listener.accept()[0])
                task: asyncio.Task[Any] = loop.create_task(opening)
                tasks.add(task)
                task.add_done_callback(tasks.discard)

    async def on_tick(self, counter: int) -> bool:
        self.worker.notify()
        self.watchdog.beat()
        return self.should_exit or self.worker.is_orphan()

    def handle_exit(self, sig: int, frame: object) -> None:
        self.should_exit = True  # uvicorn's would die by the signal later, skipping `atexit`

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Now each reply closes its connection, and nginx closes the idle ones. If we did, it
        # could be just as nginx sends a POST, which it must not send again.
        state, deadline = self.server_state, self.worker.drain_deadline()
        state.lame_duck = True
        for connection in list(state.connections):
            connection.retire(within=1)
        await asyncio.sleep(0.1)
        for listener in self.listeners:
            self._accept_all(listener)
            asyncio.get_running_loop().remove_reader(listener)
            listener.close()
        while (state.connections or state.tasks) and time.time() < deadline:
            await self.on_tick(0)
            await asyncio.sleep(0.1)
        await super().shutdown()
