"""Give each request to an ASGI app its span."""

from collections.abc import Awaitable
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headroom_runtime.telemetry.traces import server
from headroom_runtime.worker.asgi.jobs import current


def traced(app: ASGIApp) -> ASGIApp:
    skip = server.skip

    def choose(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope["fastapi.telemetry"] = None  # how FastAPI marks a request that it must not trace
        exchange: Any = current.get()
        headers = exchange.forwarded
        has_more = b"baggage" in headers or b"tracestate" in headers
        new_id = (headers.get(b"x-request-token") or headers[b"x-request-id"]).decode()
        if not has_more and skip(new_id, headers.get(b"traceparent", b"").decode("latin-1")):
            return app(scope, receive, send)
        return _with_span(app, exchange, new_id)

    return choose


async def _with_span(app: ASGIApp, exchange: Any, new_id: str) -> None:
    scope = exchange.scope
    headers = {name.decode(): text.decode("latin-1") for name, text in exchange.forwarded.items()}
    request = scope["method"], scope["scheme"], scope["path"]
    span = server.begin(new_id, request, headers, exchange.arrived)

    def end() -> None:
        if span.is_recording():
            server.end(span, exchange.name(), exchange.status or 500)

    async def send(message: Message) -> None:
        await exchange.send(message)
        if exchange.response_complete:  # background tasks may follow
            end()

    try:
        await app(scope, exchange.receive, send)
        await exchange.send_withheld()
    finally:
        end()
