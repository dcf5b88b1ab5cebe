"""Serve an ASGI app from uvloop. uvicorn runs its lifespan and its WebSockets."""

import asyncio
import logging
import signal
import socket
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from types import CodeType
from typing import Any

from anyio.to_thread import current_default_thread_limiter
from starlette.types import Receive, Scope, Send
from uvicorn.server import ServerState

from headroom_runtime.admission.async_pool import AsyncPool
from headroom_runtime.admission.loop_queue import BEAT
from headroom_runtime.admission.pools import Handler
from headroom_runtime.telemetry.costs.on_asyncio import TaskMeter, measure_executors
from headroom_runtime.worker.app import forks
from headroom_runtime.worker.asgi import jobs, thread_pool
from headroom_runtime.worker.asgi.exchange import Exchange
from headroom_runtime.worker.asgi.executors import QueueingLoop
from headroom_runtime.worker.asgi.http.connection import Connection
from headroom_runtime.worker.asgi.http.scope import knows_fastapi
from headroom_runtime.worker.asgi.http.websockets import WebSockets
from headroom_runtime.worker.asgi.queue import TaskQueue
from headroom_runtime.worker.base import SlotWorker
from headroom_runtime.worker.server import TIME_TO_UNWIND, Server
from headroom_runtime.worker.streams.watch import TIME_TO_MOVE_TRAFFIC

TIME_TO_CLOSE = 0.2  # for the handlers of WebSockets


def _hide_secrets(record: logging.LogRecord) -> bool:
    """A WebSocket's handshake is logged with its query, and at "debug" so is every header."""
    if '"WebSocket %s"' in str(record.msg) and isinstance(record.args, tuple):
        client, target, *rest = record.args
        record.args = (client, str(target).partition("?")[0], *rest)
    return record.levelno > logging.DEBUG


class AsgiServer(Server):
    lifespan_task: asyncio.Task[Any] | None = None

    def __init__(self, worker: SlotWorker) -> None:
        super().__init__(worker, AsyncPool)
        plan = self.state.plan
        logging.getLogger("uvicorn.error").propagate = True
        logging.getLogger("uvicorn.error").addFilter(_hide_secrets)
        self.queue, self.meter = TaskQueue(self.state.queue), TaskMeter(self.state.ledger)
        if not worker.preloaded:  # or the master has done this
            if plan.measures_costs:
                measure_executors()
            if plan.measures_costs or plan.max_queue_time:
                thread_pool.install(self.state)
        self.app = worker.app.wsgi()
        self.new_exchange = partial(Exchange, self)
        self.websockets = WebSockets(self.state, self.app)
        self.config, self.shared = worker.config, ServerState()  # with uvicorn's WebSockets
        self.config.app, self.config.ws_ping_interval = self._from_uvicorn, plan.websocket_ping
        self.connections, self.tasks = self.shared.connections, self.shared.tasks
        self.tasks_left_behind: set[asyncio.Task[Any]] = set()  # of streams that a drain has ended

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self.worker.handle_exit)
        with ExitStack() as closing:
            new_loop = partial(QueueingLoop, self.state)
            runner = closing.enter_context(asyncio.Runner(loop_factory=new_loop))
            self.loop = runner.get_loop()
            serving = self.loop.create_task(self._serve())
            while not serving.done():
                try:
                    self.loop.run_until_complete(serving)
                except (SystemExit, KeyboardInterrupt):
                    # asyncio lets these out of any task, such as one in which middleware runs a
                    # handler. Whoever awaits that task gets the exception too.
                    pass
                finally:
                    if self.state.is_forked_child:
                        forks.end_child(None)
            serving.result()
            self.prepare_to_exit()
            if not all(task.done() for task in self.tasks_left_behind):
                closing.pop_all()  # the runner would wait for them

    async def _serve(self) -> None:
        current_default_thread_limiter().total_tokens = self.state.plan.app_threads
        self.config.load()
        lifespan = self.config.lifespan_class(self.config)
        await lifespan.startup()
        if lifespan.should_exit:
            raise RuntimeError("the app's lifespan failed")
        self.app_state = lifespan.state
        self.open()
        self.hides_from_fastapi = knows_fastapi() and self.state.spans
        for _ in self.beats():
            self.beat()
            await asyncio.sleep(BEAT)
        self.worker.watchdog.stand_down()
        for connection in list(self.connections):
            connection.shutdown()
        await self._cut_off(self._jobs())
        await lifespan.shutdown()

    def beat(self) -> None:
        super().beat()
        if self.streams.drained > TIME_TO_MOVE_TRAFFIC:
            self.websockets.end()

    async def _cut_off(self, tasks: dict[asyncio.Task[Any], str]) -> None:
        if not tasks:
            return
        _, unfinished = await asyncio.wait(tasks, timeout=TIME_TO_CLOSE)
        for task in unfinished:
            kind = "a request" if task in self.tasks else "a task"
            stack = "".join(jobs.await_stack(task).format())
            self.report_cut_off(kind, request_id=tasks[task], stack=stack)
            task.cancel()
        await asyncio.wait(tasks, timeout=TIME_TO_UNWIND)

    async def _from_uvicorn(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await self.websockets.serve(scope, receive, send)
        self.lifespan_task = asyncio.current_task()
        await self.app(scope, receive, send)

    def locate_lifespan(self) -> traceback.StackSummary | None:
        """While it waits. If it is running, the thread's own stack says where."""
        task = self.lifespan_task
        return jobs.await_stack(task) if task and not asyncio.current_task(self.loop) else None

    def new_websocket(self) -> Any:
        protocol = self.config.ws_protocol_class
        return protocol(config=self.config, server_state=self.shared, app_state=self.app_state)

    def watch(self, listener: socket.socket) -> None:
        self.loop.add_reader(listener.fileno(), self.accept, listener)

    def unwatch(self, listener: socket.socket) -> None:
        self.loop.remove_reader(listener.fileno())

    def connect(self, sock: socket.socket) -> None:
        opening = self.loop.connect_accepted_socket(partial(Connection, self), sock)
        task: asyncio.Task[Any] = self.loop.create_task(opening)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def has_work(self) -> bool:
        return bool(self.tasks - self.tasks_left_behind or self._jobs())

    def _jobs(self) -> dict[asyncio.Task[Any], str]:
        started = jobs.started_by_requests()
        return {task: started[task] for task in started.keys() - self.tasks_left_behind}

    def stacks(self, handlers: list[Handler]) -> Iterator[tuple[Handler, str]]:
        on_threads = dict(super().stacks(handlers))
        yield from on_threads.items()
        yield from jobs.stacks_of(set(handlers) - on_threads.keys())

    def handler_on_the_loop(self) -> Handler | None:
        return jobs.handler_of(asyncio.current_task(self.loop))

    def put_off(self) -> Iterator[str | CodeType]:
        yield from super().put_off()
        for task in asyncio.all_tasks() - self.tasks:
            if jobs.handler_of(task) not in self.state.limits.running:
                yield from filter(None, [getattr(task.get_coro(), "cr_code", None)])

    def socket_of(self, connection: Any) -> Any:
        return connection.transport.get_extra_info("socket")

    def abandon_loop(self) -> None:
        """A loop that is only stopped still runs the other tasks of that turn."""
        self.loop.stop()
        self.loop.set_exception_handler(lambda *_: forks.end_child(None))
        if task := asyncio.current_task(self.loop):
            with suppress(RuntimeError):  # Python 3.14 has left it already
                asyncio._leave_task(self.loop, task)  # so that the end of this step is an error
