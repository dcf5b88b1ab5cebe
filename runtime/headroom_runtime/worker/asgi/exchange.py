"""One request to any ASGI app: probes, queue limit, client address, request id and metrics."""

import asyncio
import logging
from contextvars import Context
from functools import lru_cache, partial
from inspect import isasyncgenfunction, iscoroutinefunction, isfunction, unwrap
from time import monotonic, time
from typing import Any

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headroom_runtime.admission import pools
from headroom_runtime.admission.handlers import LARGE_BODY, Handlers
from headroom_runtime.admission.loop_queue import Door
from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import unreported
from headroom_runtime.admission.tasks import AsyncPool
from headroom_runtime.logs import request_id
from headroom_runtime.telemetry.costs.accounts import open_account
from headroom_runtime.telemetry.costs.budget import budget
from headroom_runtime.telemetry.metrics import files as names
from headroom_runtime.telemetry.metrics import requests
from headroom_runtime.worker.app import django_routes, forks
from headroom_runtime.worker.asgi import costs, thread_costs
from headroom_runtime.worker.asgi import thread_pool as thread_queue
from headroom_runtime.worker.asgi.http.commits import in_place_of_success
from headroom_runtime.worker.asgi.http.connection import LONG_SILENCE, Cycle
from headroom_runtime.worker.asgi.jobs import current
from headroom_runtime.worker.base import PLAN
from headroom_runtime.worker.proxy import attempts, prefix
from headroom_runtime.worker.proxy.protocol import (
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
QUICK_TURN = 0.005
HANDSHAKE_STATUSES = {"websocket.accept": 101, "websocket.close": 403}
_NOT_FOR_THE_APP = (b"x-request-token", b"x-request-limit")
handlers = Handlers(PLAN.max_in_flight)
bodies = AsyncPool("bodies", PLAN.max_body_memory, MAX_QUEUE_TIME)


class Queue:
    """Waits at the door. One starts on each turn of the loop, or a few while turns are quick."""

    def __init__(self) -> None:
        self.door = Door[asyncio.Future[bool]](MAX_QUEUE_TIME, monotonic, handlers.counts)
        self.batch, self.last_turn = 1, 0.0

    def wait(self, arrived: float) -> asyncio.Future[bool]:
        """Whether the request may start."""
        loop = asyncio.get_running_loop()
        if not self.door.waiting:
            loop.call_soon(self._admit, loop, context=_NO_REQUEST)
        self.door.join(turn := loop.create_future(), time() - arrived)
        return turn

    def _admit(self, loop: asyncio.AbstractEventLoop) -> None:
        self.door.turn()
        before, self.last_turn = self.last_turn, monotonic()
        left = self.batch = min(self.batch + 1, 8) if self.last_turn - before < QUICK_TURN else 1
        while left and (decided := self.door.next()):
            turn, may_start = decided
            left -= may_start
            if not turn.cancelled():
                turn.set_result(may_start)
        if (pause := self.door.pause()) is not None:
            loop.call_later(pause, self._admit, loop)


_NO_REQUEST = Context()
queue = Queue()


class Exchange(Cycle, requests.CountedHandler):
    """Part of the server, not a middleware: each layer round the app costs every request."""

    body_place: Ticket | None = None

    async def run(self, app: ASGIApp) -> None:
        scope, self.arrived = self.scope, 0.0  # set from the call of the app until it is counted
        if probe := PROBES.get(scope["path"]):
            await self.reply(200, probe_headers(probe), probe)
            return self.leave()
        requests.in_flight[0] += 1
        cell = account = None
        try:
            headers = self.forwarded = take_forwarded(scope)
            arrived = float(headers[b"x-request-start"][2:])
            if queue.door.is_shut or time() - arrived > PATIENCE:
                if not await queue.wait(arrived):
                    self.refusal = "queue"
                elif self.disconnected and scope["method"] in READ_ONLY:
                    handlers.unstarted += 1
                    return
            token = headers.get(b"x-request-token") or headers[b"x-request-id"]
            cell, is_repeat = attempts.begin(token)
            if is_repeat:  # its time went in the worker that died, not in a queue
                if attempts.is_spent(cell, scope["method"], scope["path"]):
                    return await self.reply(502, error_headers(502))
                for pause in attempts.begin_again(cell):
                    await asyncio.sleep(pause)
                self.refusal, self.served_by = "", ("threads",)
            is_plain = b"content-length" not in headers and b"x-request-limit" not in headers
            if not (self.refusal or (is_plain and handlers.begin(self, self))):
                await self._take_places(headers)
            if self.refusal:  # a second run cannot say that the request was not run
                return await self.reply(503, error_headers(503, "" if is_repeat else self.refusal))
            self.arrived = arrived
            current.set(self)
            is_looked_at = budget.random() < budget.gate
            if is_looked_at and (weight := budget.weigh(scope["method"], scope["raw_path"])):
                account = open_account(partial(_name, scope), weight, time() - arrived)
                await costs.measure(partial(app, scope, self.receive, self.send), account)
            else:
                await app(scope, self.receive, self.send)
            if self.withheld:
                await self.send_withheld()
            if not self.response_complete and not self.disconnected:
                raise RuntimeError("the app returned before the end of its reply")
        except BaseException as error:  # `sys.exit()` in a handler ends its request, not the worker
            if forks.in_child:
                forks.end_child(error)
            log.exception("the app raised an exception")
            if self.withheld:
                self.withheld.messages = [] if self.status else in_place_of_success(error)
                await self.send_withheld()
            await self.fail()
        finally:
            if forks.in_child:
                forks.end_child(None)
            if cell is not None:
                attempts.end(cell)
            handlers.end(self)
            if self.body_place:
                bodies.leave(self.body_place)
                self.body_place = None
            if account:
                requests.observe_cost(account)
            if self.arrived:
                self.on_last_byte()
            requests.in_flight[0] -= 1
            self.leave()

    async def _take_places(self, headers: dict[bytes, bytes]) -> None:
        """If it cannot, `refusal` names the limit."""
        if int(size := headers.get(b"content-length", b"0")) >= LARGE_BODY:
            place = self.body_place = Ticket(str(len(size)), holder=self, size=int(size))
            self.refusal = "" if bodies.enter(place) or await bodies.wait(place) else "bodies"
        if not self.refusal:
            for pause in handlers.begin_in_turn(self, self, headers.get(b"x-request-limit", b"")):
                await asyncio.sleep(pause)
        handlers.unstarted += bool(self.refusal)

    def on_last_byte(self) -> None:
        """Counted now, as background tasks may follow."""
        if not self.arrived or forks.in_child:
            return
        scope, seconds = self.scope, time() - self.arrived
        if seconds > LONG_SILENCE and not self.written_at:
            self.see_if_nginx_left()
        if self.disconnected:
            self.count_abandoned()
        else:
            requests.observe(scope["method"], _template(scope), self.status, seconds)
        self.arrived = 0.0

    def on_rejected(self) -> None:
        self.arrived = 0.0

    async def fail(self) -> None:
        self.see_if_nginx_left()
        if not self.disconnected:
            self.arrived = 0.0  # nginx writes the error or cuts the reply off, so `serve` counts it
        await super().fail()

    def name(self) -> tuple[str, str]:
        return _name(self.scope) if self.scope else ("", "")  # a task may outlive its request

    def stage(self) -> str:
        return "replied" if not self.arrived else "streaming" if self.status else "working"

    def has_client(self) -> bool:
        self.see_if_nginx_left()
        return not self.disconnected

    def awaits_reply(self) -> bool:
        return bool(self.arrived)

    def last_write(self) -> float:
        return self.written_at

    def time_left(self) -> float:
        return self.arrived + PLAN.time_for_calls - time()

    async def refuse_thread(self) -> HTTPException:
        """A `def` route has not begun. An `async def` one may have, so the app answers for it."""
        self.served_by += ("threads",)  # so that its clean-up is not refused too
        if self.has_stored:
            return HTTPException(500, "No thread became free after part of the work was stored")
        if self.stage() == "working" and _is_plain_def(self.scope["endpoint"]):
            self.arrived, self.refusal = 0.0, "threads"
            await self.reply(503, error_headers(503, self.refusal))
            self.disconnected = True  # so that nothing more is sent
        else:
            unreported["threads"] += 1
        return HTTPException(503, "No thread became free in time", {"Retry-After": "1"})


def _is_plain_def(endpoint: Any) -> bool:
    return all(
        isfunction(each) and not (iscoroutinefunction(each) or isasyncgenfunction(each))
        for each in (endpoint, unwrap(endpoint))
    )


pools.running_handler, pools.app_threads = current.get, PLAN.app_threads
if PLAN.measures_costs:
    thread_costs.install()
if PLAN.max_queue_time:
    pools.current_handler = current.get
    thread_queue.install(MAX_QUEUE_TIME, Exchange.refuse_thread)


def _template(scope: Any) -> str:
    # Only FastAPI's private data has the prefixes that `include_router` added.
    route = scope.get("fastapi", {}).get("effective_route_context") or scope.get("route")
    return getattr(route, "path", None) or django_routes.route_of(scope) or requests.UNMATCHED


def _name(scope: Any) -> tuple[str, str]:
    return requests.known_method(scope["method"]), _template(scope)


def take_forwarded(scope: Any) -> dict[bytes, bytes]:
    """Put what nginx says of the client where the app looks for it. Returns the headers."""
    headers = dict(scope["headers"])
    if b"x-request-token" in headers or b"x-request-limit" in headers:
        scope["headers"] = [each for each in scope["headers"] if each[0] not in _NOT_FOR_THE_APP]
    request_id.set(headers[b"x-request-id"].decode())
    scope["client"] = (headers[b"x-forwarded-for"].decode(), 0)
    scope["scheme"], scope["server"] = _origin(headers[b"x-forwarded-proto"], headers[b"host"])
    if PLAN.script_name or b"x-forwarded-prefix" in headers:
        prefix.put_in_scope(scope, PLAN.script_name, headers.get(b"x-forwarded-prefix", b""))
    return headers


@lru_cache(64)
def _origin(scheme: bytes, host_header: bytes) -> tuple[str, tuple[str, int]]:
    host, port = public_address(host_header.decode("latin-1"), scheme.decode())
    return scheme.decode(), (host, int(port))


class Handshake:
    """Counts the request that opens a WebSocket."""

    def __init__(self, scope: Scope, send: Send, arrived: float) -> None:
        self.scope, self.pass_on, self.arrived, self.is_counted = scope, send, arrived, False

    async def send(self, message: Message) -> None:
        self.count(HANDSHAKE_STATUSES.get(message["type"]) or message.get("status", 500))
        await self.pass_on(message)

    def count(self, status: int) -> None:
        if not self.is_counted:
            self.is_counted, seconds = True, time() - self.arrived
            if seconds < requests.JUST_BEFORE_TIMEOUT:  # or else it is nginx's 504
                requests.observe("GET", _template(self.scope), status, seconds)


def for_uvicorn(app: ASGIApp) -> ASGIApp:
    """WebSockets and the lifespan reach the app through uvicorn's own code."""

    websockets = 0

    async def forward(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal websockets
        if scope["type"] != "websocket":
            return await app(scope, receive, send)
        handshake = Handshake(scope, send, float(take_forwarded(scope)[b"x-request-start"][2:]))
        scope["scheme"] = scope["scheme"].replace("http", "ws")
        requests.set_gauge(names.WEBSOCKETS, websockets := websockets + 1)
        try:
            await app(scope, receive, handshake.send)
        finally:
            handshake.count(500)  # what uvicorn answers if the app has not
            requests.set_gauge(names.WEBSOCKETS, websockets := websockets - 1)

    return forward
