"""UvicornWorker, made to accept connections under load and safe to stop."""

import asyncio
import logging
import socket
import time
from contextlib import suppress
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import Server
from uvicorn_worker import UvicornWorker

from headroom_runtime.worker.base import PLAN, SlotWorker
from headroom_runtime.worker.protocol import last_words
from headroom_runtime.worker.watchdog import Watchdog


class Protocol(HttpToolsProtocol):
    def on_response_complete(self) -> None:
        """Start no idle timer: only nginx closes idle connections."""
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self.transport.write(last_words(400))
        self.transport.close()


class Worker(SlotWorker, UvicornWorker):  # type: ignore[misc]
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {
        "loop": "uvloop",
        "http": Protocol,
        "timeout_graceful_shutdown": 0.1,  # by then `shutdown` below has waited
        "ws_ping_interval": PLAN.websocket_ping,
        # nginx and the wrapper see to these.
        "access_log": False,
        "date_header": False,
        "server_header": False,
        "proxy_headers": False,
    }

    def load_wsgi(self) -> None:
        from headroom_runtime.worker.asgi import Wrapper  # in the worker, never in the master

        logging.getLogger("uvicorn.error").propagate = True
        self.wsgi = Wrapper(self.app.wsgi(), PLAN.max_queue_time)

    async def _serve(self) -> None:
        self.config.app = self.wsgi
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
        with suppress(BlockingIOError, ConnectionAbortedError):
            while True:
                opening = loop.connect_accepted_socket(self._protocol, listener.accept()[0])
                task: asyncio.Task[Any] = loop.create_task(opening)
                tasks.add(task)
                task.add_done_callback(tasks.discard)

    def _protocol(self) -> Protocol:
        return Protocol(self.config, self.server_state, self.lifespan.state)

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
