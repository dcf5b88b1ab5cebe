"""Goes round any ASGI app: probes, queue limit, client address, request id and metrics."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable
from time import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headroom_runtime.logs import request_id
from headroom_runtime.worker import metrics
from headroom_runtime.worker.protocol import (
    BEHIND_AFTER,
    PROBES,
    error_headers,
    probe_headers,
    public_address,
)

log = logging.getLogger("worker")


class Queue:
    """First in, first out: one request on each turn of the loop, and any that have expired."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[float, asyncio.Future[None]]] = deque()

    def wait(self, expires: float) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if not self.waiting:
            loop.call_soon(self._admit, loop)
        turn = loop.create_future()
        self.waiting.append((expires, turn))
        return turn

    def _admit(self, loop: asyncio.AbstractEventLoop) -> None:
        now = time()
        while self.waiting:
            expires, turn = self.waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
            if expires > now:
                break
        if self.waiting:
            loop.call_soon(self._admit, loop)


class Wrapper:
    def __init__(self, app: ASGIApp, max_queue_time: float) -> None:
        self.app, self.max_queue_time = app, max_queue_time or float("inf")
        self.queue = Queue()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if probe := PROBES.get(scope["path"]):
            return await _reply(send, 200, probe_headers(probe), probe)

        headers = dict(scope["headers"])
        request_id.set(headers[b"x-request-id"].decode())
        scope["client"] = (headers[b"x-forwarded-for"].decode(), 0)
        scheme = scope["scheme"] = headers[b"x-forwarded-proto"].decode()
        host, port = public_address(headers[b"host"].decode("latin-1"), scheme)
        scope["server"] = (host, int(port))
        if scope["type"] == "websocket":
            scope["scheme"] = scheme.replace("http", "ws")
            return await self.app(scope, receive, send)

        arrived = float(headers[b"x-request-start"][2:])
        expires = arrived + self.max_queue_time
        metrics.in_flight.add(1)
        try:
            if self.queue.waiting or time() - arrived > BEHIND_AFTER:
                await self.queue.wait(expires)
            if time() > expires:
                await _reply(send, 503, error_headers(503))
            else:
                await self._run(scope, receive, send, arrived)
        finally:
            metrics.in_flight.add(-1)

    async def _run(self, scope: Scope, receive: Receive, send: Send, arrived: float) -> None:
        status, ended = None, False

        def observe() -> None:
            metrics.observe(scope["method"], route_template(scope), status or 500, time() - arrived)

        def send_and_note(message: Message) -> Awaitable[None]:
            nonlocal status, ended
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = message["headers"] = list(message.get("headers", ()))
                for name, _ in headers:
                    if name.lower() in (b"content-length", b"x-accel-buffering"):
                        break
                else:  # a reply of unknown length is a stream, which nginx must not hold back
                    headers.append((b"x-accel-buffering", b"no"))
            elif not message.get("more_body"):  # now, as background tasks may follow
                ended = True
                observe()
            return send(message)

        try:
            await self.app(scope, receive, send_and_note)
        except Exception:
            if status and not ended:
                raise  # the client must see the reply cut off
            # Starlette raises after its 500, and uvicorn would close what nginx may be reusing.
            log.exception("the app raised an exception")
            if not status:
                await _reply(send, 500, error_headers(500))
        finally:
            if not ended:
                observe()


def route_template(scope: Scope) -> str:
    # Only FastAPI's private data has the prefixes that `include_router` added.
    route = scope.get("fastapi", {}).get("effective_route_context") or scope.get("route")
    return getattr(route, "path", None) or metrics.UNMATCHED


async def _reply(
    send: Send, status: int, headers: list[tuple[str, str]], body: bytes = b""
) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})
