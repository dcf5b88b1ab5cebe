"""One request to any ASGI app. It is no middleware, as each layer costs every request."""

import asyncio
import logging
import sys
import traceback
from functools import partial
from math import inf
from time import time
from typing import Any

from headroom_runtime.worker.app import forks
from headroom_runtime.worker.asgi import jobs
from headroom_runtime.worker.asgi.http.commits import in_place_of_success
from headroom_runtime.worker.asgi.http.connection import Connection
from headroom_runtime.worker.asgi.http.reply import Reply
from headroom_runtime.worker.asgi.http.scope import route_of, take_forwarded
from headroom_runtime.worker.streams.watch import TIME_TO_NOTICE

log = logging.getLogger("worker")

GENERATOR_ON_A_THREAD = ("starlette.concurrency", "_next")


class Exchange(Reply):
    sleep = staticmethod(asyncio.sleep)
    arrived = 0.0  # a probe has none
    task: asyncio.Task[None] | None = None

    def __init__(self, server: Any, connection: Connection, scope: Any) -> None:
        self.server, self.state, self.connection = server, server.state, connection
        self.scope, self.method, self.path = scope, scope["method"], scope["path"]

    async def run(self) -> None:
        server, scope = self.server, self.scope
        try:
            for step in self.admit():
                await step()
            if not self.is_admitted:
                return
            self.begin()
            if server.hides_from_fastapi:
                scope["fastapi.telemetry"] = None  # how it marks a request that it must not trace
            if self.account:
                call = partial(server.app, scope, self.receive, self.send)
                await server.meter.measure(call, self.account)
            else:
                await server.app(scope, self.receive, self.send)
            if self.withheld:
                await self.send_withheld()
            if not (self.is_complete or self.disconnected):
                raise RuntimeError("the app returned before the end of its reply")
        except BaseException as error:  # `sys.exit()` in a handler ends its request, not the worker
            self.end_if_forked(error)
            is_a_refusal = self.lacks_thread and isinstance(error, ExceptionGroup)
            if not (self.is_interrupted or is_a_refusal):
                log.exception("the app raised an exception")
            if self.withheld:
                self.withheld.messages = [] if self.status else in_place_of_success(error)
                await self.send_withheld()
            await self.fail()
        finally:
            if self.state.is_forked_child:
                forks.end_child(None)
            if self.span:
                self.end_span()
            self.release()
            # Its unread body is discarded, or the end of the connection would never be seen.
            self.is_complete = True
            self.connection.transport.resume_reading()
            if self.is_whole and not self.more_body:
                self.connection.forget(self)
            server.tasks.discard(self.task)
            # Now, as a task that it started may keep it in memory.
            self.task, self.scope, self.body = None, {}, b""

    def read_forwarded(self) -> None:
        headers = self.forwarded = take_forwarded(self.scope, self.state.plan.script_name)
        self.path = self.scope["path"]
        self.arrived = float(headers[b"x-request-start"][2:])
        self.token = headers.get(b"x-request-token") or headers[b"x-request-id"]
        if b"content-length" in headers or b"x-request-limit" in headers:
            self.body_size = int(headers.get(b"content-length", 0))
            self.route_limit = headers.get(b"x-request-limit", b"").decode("latin-1")

    def route(self) -> str:
        return route_of(self.scope)

    def headers(self) -> dict[str, str]:
        return {name.decode(): text.decode("latin-1") for name, text in self.forwarded.items()}

    def header(self, name: str) -> str:
        return self.forwarded.get(name.encode(), b"").decode("latin-1")

    def interrupt(self) -> None:
        """anyio lets nothing cancel a task that waits for a thread."""
        for task in jobs.of_stream(self):
            task.cancel()
            self.server.loop.call_later(TIME_TO_NOTICE, self.server.tasks_left_behind.add, task)

    def time_left(self) -> float:
        """A stream's thread may begin a call before the reply's head has passed the middleware."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        callers = ((frame.f_globals.get("__name__"), frame.f_code.co_name) for frame in frames)
        return inf if GENERATOR_ON_A_THREAD in callers else super().time_left()

    def lone_traceparent(self) -> str | None:
        has_more = b"baggage" in self.forwarded or b"tracestate" in self.forwarded
        return None if has_more else self.forwarded.get(b"traceparent", b"").decode("latin-1")

    async def wait_in_loop_queue(self) -> None:
        self.may_start = await self.server.queue.wait(time() - self.arrived)
