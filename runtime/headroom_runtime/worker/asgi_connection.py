"""One kept-alive connection from nginx to an ASGI app, out of uvicorn's parts.

The usual reply has a known length and comes in one piece, and is sent with one write. Any other
(a stream, a large body, an unusual header) is left to uvicorn's code.
"""

import asyncio
from functools import lru_cache
from math import inf
from typing import Any
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import (
    HEADER_RE,
    HEADER_VALUE_RE,
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from headroom_runtime.worker.protocol import last_words

FRAMING = (b"content-length", b"transfer-encoding", b"connection", b"x-accel-buffering")
UNWATCHED = asyncio.Event()  # most handlers never wait for a body, and need none of their own


@lru_cache(256)
def _usual_head(status: int, *headers: tuple[bytes, bytes]) -> tuple[bytes, int] | None:
    """The head as text, and the length that it promises."""
    head, length = STATUS_LINE[status], None
    for name, value in headers:
        name = name.lower()
        if name == b"content-length" and length is None and value.isdigit():
            length = int(value)
        elif name in FRAMING or HEADER_RE.search(name) or HEADER_VALUE_RE.search(value):
            return None
        head += b"%b: %b\r\n" % (name, value)
    return None if length is None or length >= 2**16 else (head + b"\r\n", length)


class Cycle(RequestResponseCycle):
    """A request and its reply. A subclass adds `run(app)`, which ends with `leave()`."""

    # Only uvicorn's code reads these, so the usual request need not set them.
    access_log = waiting_for_100_continue = False
    chunked_encoding, expected_content_length = None, 0
    default_headers: Any = []  # noqa: RUF012 (never changed)

    def __init__(self, connection: "Connection", keep_alive: bool) -> None:
        self.connection, self.keep_alive = connection, keep_alive
        self.scope: Any = connection.scope
        self.transport, self.flow = connection.transport, connection.flow
        self.disconnected = self.response_started = self.response_complete = False
        self.body: Any = b""
        self.more_body, self.message_event = True, UNWATCHED
        self.status = 0
        self.held: tuple[Any, tuple[bytes, int]] | None = None
        self.task: Any = None

    def on_last_byte(self) -> None:
        """Called just before the end of the reply is written."""

    def on_response(self) -> None:
        self.connection.on_response_complete()

    def leave(self) -> None:
        """Free the request's memory now, not when the connection is next used."""
        self.connection.tasks.discard(self.task)
        self.task = None
        if self.response_complete and self.connection.scope is self.scope:
            self.scope = self.connection.scope = None  # type: ignore[assignment]

    async def receive(self) -> Any:
        if self.message_event is UNWATCHED:
            self.message_event = asyncio.Event()
            if self.body or not self.more_body:
                self.message_event.set()
        return await super().receive()

    async def send(self, message: Any) -> None:
        if not self.status and message["type"] == "http.response.start":
            self.status = message["status"]
            headers = message["headers"] = [*message.get("headers", ())]
            try:
                usual = _usual_head(self.status, *map(tuple, headers))
            except TypeError:  # not `bytes`
                usual = None
            if usual and self.scope["method"] != "HEAD":
                self.held = message, usual  # until the body comes, as nginx would anyway
                return
            self._mark_if_stream(headers)
        elif not message.get("more_body"):
            self.on_last_byte()
            if self.held and self.keep_alive and not (self.disconnected or self.flow.write_paused):
                (head, length), body = self.held[1], message.get("body", b"")
                if len(body) == length:
                    self.transport.write(head + body)
                    self.response_started = self.response_complete = True
                    self.held = None
                    self.message_event.set()
                    return self.connection.on_response_complete()
        if self.held:
            start, self.held = self.held[0], None
            await super().send(start)
        await super().send(message)

    def _mark_if_stream(self, headers: list[tuple[bytes, bytes]]) -> None:
        """A reply of unknown length is a stream, which nginx must not hold back."""
        names = [name.lower() for name, _ in headers]
        if b"content-length" not in names:
            if b"x-accel-buffering" not in names:
                headers.append((b"x-accel-buffering", b"no"))
            if self.scope["method"] == "HEAD":  # or nginx's next request would wait for its end
                self.keep_alive = False

    async def reply(self, status: int, headers: list[tuple[str, str]], body: bytes = b"") -> None:
        """Answer in place of the app."""
        self.status, self.held = 0, None
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        await self.send({"type": "http.response.start", "status": status, "headers": encoded})
        await self.send({"type": "http.response.body", "body": body})


class Connection(HttpToolsProtocol):
    def __init__(self, app: Any, new_cycle: type[Cycle], server: Any) -> None:
        super().__init__(server.config, server.server_state, server.lifespan.state)
        self.app, self.new_cycle = app, new_cycle

    def on_headers_complete(self) -> None:
        parser, scope, last = self.parser, self.scope, self.cycle
        scope["method"] = parser.get_method().decode()
        if parser.should_upgrade() and self._should_upgrade():
            return
        scope["raw_path"], _, scope["query_string"] = self.url.partition(b"#")[0].partition(b"?")
        path = scope["raw_path"].decode("ascii")
        scope["path"] = unquote(path) if "%" in path else path
        self.cycle = self.new_cycle(self, self.deadline == inf)  # `retire` sets one
        if last is None or last.response_complete:
            self._start_asgi_task(self.cycle, self.app)
        else:  # nginx has had every byte, but the app has yet to say that it is done
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, self.app))

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))  # nginx answers `Expect`

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        task = self.loop.create_task(cycle.run(app))
        if not task.done():  # it may be, if the app has made tasks start eagerly
            cycle.task = task
            self.tasks.add(task)

    def on_response_complete(self) -> None:
        """Start no idle timer: only nginx closes idle connections."""
        if self.pipeline:
            super().on_response_complete()
        elif self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.cycle = None  # type: ignore[assignment]  # or each would keep the other alive

    def send_400_response(self, msg: str) -> None:
        self.transport.write(last_words(400))
        self.transport.close()
