"""One request to any ASGI app: probes, queue limit, client address, request id and metrics."""

import asyncio
import logging
from collections import deque
from functools import lru_cache
from time import time
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from headroom_runtime.logs import request_id
from headroom_runtime.worker import attempts, forks, metrics
from headroom_runtime.worker.asgi_connection import Cycle
from headroom_runtime.worker.base import PLAN
from headroom_runtime.worker.protocol import (
    BEHIND_AFTER,
    PROBES,
    READ_ONLY,
    error_headers,
    probe_headers,
    public_address,
)

log = logging.getLogger("worker")
MAX_QUEUE_TIME = PLAN.max_queue_time or float("inf")
PATIENCE = min(BEHIND_AFTER, MAX_QUEUE_TIME)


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


queue = Queue()


class Exchange(Cycle):
    """Part of the server, not a middleware: each layer round the app costs every request."""

    async def run(self, app: ASGIApp) -> None:
        scope, self.arrived = self.scope, 0.0  # set from the call of the app until it is counted
        if probe := PROBES.get(scope["path"]):
            await self.reply(200, probe_headers(probe), probe)
            return self.leave()
        metrics.in_flight[0] += 1
        cell = None
        try:
            headers = take_forwarded(scope)
            arrived, refused = float(headers[b"x-request-start"][2:]), False
            if queue.waiting or time() - arrived > PATIENCE:
                await queue.wait(arrived + MAX_QUEUE_TIME)
                unwanted = self.disconnected and scope["method"] in READ_ONLY
                refused = unwanted or time() - arrived > MAX_QUEUE_TIME
            token = headers.get(b"x-request-token") or headers[b"x-request-id"]
            cell, is_repeat = attempts.begin(token)
            if is_repeat:  # its time went in the worker that died, not in a queue
                if attempts.is_spent(cell, scope["method"], scope["path"]):
                    return await self.reply(502, error_headers(502))
                for pause in attempts.begin_again(cell):
                    await asyncio.sleep(pause)
            elif refused:
                return await self.reply(503, error_headers(503))
            self.arrived = arrived
            self.connection.server_state.total_requests += 1
            await app(scope, self.receive, self.send)
            if not self.response_complete and not self.disconnected:
                raise RuntimeError("the app returned before the end of its reply")
        except BaseException as error:  # `sys.exit()` in a handler ends its request, not the worker
            if forks.in_child:
                forks.end_child(error)
            log.exception("the app raised an exception")
            await self.fail()
        finally:
            if forks.in_child:
                forks.end_child(None)
            if cell is not None:
                attempts.end(cell)
            if self.arrived:
                self.on_last_byte()
            metrics.in_flight[0] -= 1
            self.leave()

    def on_last_byte(self) -> None:
        """Counted now, as background tasks may follow."""
        if self.arrived and not forks.in_child:
            scope, seconds, self.arrived = self.scope, time() - self.arrived, 0.0
            # Only FastAPI's private data has the prefixes that `include_router` added.
            route = scope.get("fastapi", {}).get("effective_route_context") or scope.get("route")
            template = getattr(route, "path", None) or metrics.UNMATCHED
            metrics.observe(scope["method"], template, self.status or 500, seconds)


def take_forwarded(scope: Any) -> dict[bytes, bytes]:
    """Put what nginx says of the client where the app looks for it. Returns the headers."""
    headers = dict(scope["headers"])
    if b"x-request-token" in headers:  # it is for attempts.py alone
        scope["headers"].remove((b"x-request-token", headers[b"x-request-token"]))
    request_id.set(headers[b"x-request-id"].decode())
    scope["client"] = (headers[b"x-forwarded-for"].decode(), 0)
    scope["scheme"], scope["server"] = _origin(headers[b"x-forwarded-proto"], headers[b"host"])
    return headers


@lru_cache(64)
def _origin(scheme: bytes, host_header: bytes) -> tuple[str, tuple[str, int]]:
    host, port = public_address(host_header.decode("latin-1"), scheme.decode())
    return scheme.decode(), (host, int(port))


def for_uvicorn(app: ASGIApp) -> ASGIApp:
    """WebSockets and the lifespan reach the app through uvicorn's own code."""

    async def forward(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            take_forwarded(scope)
            scope["scheme"] = scope["scheme"].replace("http", "ws")
        await app(scope, receive, send)

    return forward
