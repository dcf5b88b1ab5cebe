"""WebSockets reach the app through uvicorn's own code. This counts them and their handshakes."""

from time import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headroom_runtime.telemetry.metrics.files import WEBSOCKETS
from headroom_runtime.worker.asgi.http.scope import route_of, take_forwarded
from headroom_runtime.worker.state import State

HANDSHAKE_STATUSES = {"websocket.accept": 101, "websocket.close": 403}


class WebSockets:
    def __init__(self, state: State, app: ASGIApp) -> None:
        self.state, self.app, self.open = state, app, 0

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        plan, metrics, is_counted = self.state.plan, self.state.metrics, False
        arrived = float(take_forwarded(scope, plan.script_name)[b"x-request-start"][2:])
        scope["scheme"] = scope["scheme"].replace("http", "ws")

        def count(status: int) -> None:
            nonlocal is_counted
            if not is_counted and time() - arrived < plan.time_for_calls:  # or else it is a 504
                metrics.observe(("GET", route_of(scope)), status, time() - arrived)
            is_counted = True

        async def count_and_send(message: Message) -> None:
            count(HANDSHAKE_STATUSES.get(message["type"]) or message.get("status", 500))
            await send(message)

        self._add(1)
        try:
            await self.app(scope, receive, count_and_send)
        finally:
            count(500)  # what uvicorn answers if the app has not
            self._add(-1)

    def _add(self, change: int) -> None:
        self.open += change
        self.state.metrics.set_gauge(WEBSOCKETS, self.open)
