"""WebSockets reach the app through uvicorn's own code. This counts them, and ends them."""

import asyncio
from contextlib import suppress
from time import time
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from headroom_runtime.telemetry.metrics.files import WEBSOCKETS
from headroom_runtime.worker.asgi.http.scope import route_of, take_forwarded
from headroom_runtime.worker.state import State
from headroom_runtime.worker.streams.watch import TIME_TO_NOTICE

HANDSHAKE_STATUSES = {"websocket.accept": 101, "websocket.close": 403}


class WebSockets:
    def __init__(self, state: State, app: ASGIApp) -> None:
        self.state, self.app, self.open = state, app, 0
        self.accepted: dict[Any, Send] = {}  # by the task of its handler
        self.ended: set[Any] = set()

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        plan, metrics, is_counted = self.state.plan, self.state.metrics, False
        headers, task = take_forwarded(scope, plan.script_name), asyncio.current_task()
        arrived = float(headers[b"x-request-start"][2:])
        is_stream = b"x-request-stream" in headers
        limit = plan.stream_time_for_calls if is_stream else plan.time_for_calls
        scope["scheme"] = scope["scheme"].replace("http", "ws")

        def count(status: int) -> None:
            nonlocal is_counted
            if not is_counted and time() - arrived < limit:  # or else it is a 504
                metrics.observe(("GET", route_of(scope)), status, time() - arrived)
            is_counted = True

        async def count_and_send(message: Message) -> None:
            if task in self.ended:
                raise BrokenPipeError("the worker is stopping, and has closed this WebSocket")
            count(HANDSHAKE_STATUSES.get(message["type"]) or message.get("status", 500))
            await send(message)
            if message["type"] == "websocket.accept":
                self.accepted[task] = send

        self._add(1)
        try:
            await self.app(scope, receive, count_and_send)
        except (asyncio.CancelledError, BrokenPipeError, WebSocketDisconnect):
            if task not in self.ended:
                raise
        finally:
            count(500)  # what uvicorn answers if the app has not
            self.accepted.pop(task, None)
            self._add(-1)

    def _add(self, change: int) -> None:
        self.open += change
        self.state.metrics.set_gauge(WEBSOCKETS, self.open)

    def end(self) -> None:
        while self.accepted:
            task, send = self.accepted.popitem()
            self.ended.add(task)
            task.get_loop().create_task(_close(send))
            # A handler that waits for something else would never learn of it.
            task.get_loop().call_later(TIME_TO_NOTICE, task.cancel)


async def _close(send: Send) -> None:
    with suppress(OSError, RuntimeError):  # the client or the app has closed it already
        await send({"type": "websocket.close", "code": 1012})  # "service restart"
