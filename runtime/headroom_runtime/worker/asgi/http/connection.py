"""One kept-alive connection from nginx to an ASGI app, out of uvicorn's parts.

The usual reply has a known length and comes in one piece, and is sent with one write. Any other
(a stream, a large body, an unusual header) is left to uvicorn's code.
"""

import asyncio
from contextvars import Context
from functools import lru_cache
from math import inf
from time import time
from typing import Any
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import (
    HEADER_RE,
    HEADER_VALUE_RE,
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from headroom_runtime.worker.asgi.http.commits import BODILESS, Withheld
from headroom_runtime.worker.proxy.protocol import (
    LARGEST_HEAD,
    error_headers,
    has_hung_up,
    is_forgery,
    is_too_large,
    last_words,
)

FRAMING = (b"content-length", b"transfer-encoding", b"connection", b"x-accel-buffering")
LONG_SILENCE = 0.25  # after this, it is worth a system call to ask whether nginx still waits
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
    if length is None or length >= 2**16 or len(head) > LARGEST_HEAD:
        return None
    return head + b"\r\n", length


@lru_cache(256)
def _header_name(name: bytes) -> bytes:
    """Empty for a header that is dropped."""
    return b"" if is_forgery(name.decode("latin-1")) else name.lower()


class _Nowhere:
    """The transport of a reply that nginx has whole, as the real one serves the next request."""

    def write(self, _data: bytes) -> None:
        pass

    def close(self) -> None:
        pass


class Cycle(RequestResponseCycle):
    """A request and its reply. A subclass adds `run(app)`, which ends with `leave()`."""

    # Only uvicorn's code reads these, so the usual request need not set them.
    access_log = waiting_for_100_continue = False
    chunked_encoding, expected_content_length = None, 0
    default_headers: Any = []  # noqa: RUF012 (never changed)
    # nginx has every byte of the reply, though the app has yet to say that it is done.
    handed_on = False
    failure_status = 500
    written_at = 0.0  # unless the reply took one write
    open_transactions = 0
    withheld: Withheld | None = None  # if one was open when a successful reply began

    def __init__(self, connection: "Connection", keep_alive: bool) -> None:
        self.connection, self.keep_alive = connection, keep_alive
        self.scope: Any = connection.scope
        self.transport, self.flow = connection.transport, connection.flow
        self.disconnected = self.response_started = self.response_complete = False
        self.body: Any = b""
        self.more_body, self.message_event = True, UNWATCHED
        self.status = 0
        self.held: tuple[Any, Any] | None = None  # the headers, and their `_usual_head`
        self.task: Any = None

    def on_last_byte(self) -> None:
        """Called as the end of the reply is written."""

    def on_rejected(self) -> None:
        """Called if nginx will answer with 502 in place of this reply."""

    def see_if_nginx_left(self) -> None:
        """The loop cannot notice while a handler blocks it, or while a body is unread."""
        if not (self.disconnected or self.handed_on or self.response_complete):
            is_closing = self.transport.is_closing()
            self.disconnected = is_closing or has_hung_up(self.transport.get_extra_info("socket"))

    def on_response(self) -> None:
        if not self.handed_on:
            self.connection.on_response_complete()

    def leave(self) -> None:
        """Free the request's memory now, not when the connection is next used."""
        self.connection.tasks.discard(self.task)
        self.task = None
        if (self.more_body or self.flow.read_paused) and self.connection.cycle is self:
            # Discard the unread body, or the end of the connection would never be seen.
            self.response_complete = True
            self.connection.on_response_complete()
        if self.response_complete and self.connection.scope is self.scope:
            self.scope = self.connection.scope = None  # type: ignore[assignment]

    async def receive(self) -> Any:
        if self.message_event is UNWATCHED:
            self.message_event = asyncio.Event()
            if self.body or not self.more_body:
                self.message_event.set()
        return await super().receive()

    async def send(self, message: Any, may_wait: bool = True) -> None:
        if (self.open_transactions or self.withheld) and may_wait:
            return await self._send_or_withhold(message)
        if not self.status and message["type"] == "http.response.start":
            status, headers = message["status"], [*message.get("headers", ())]
            if not 200 <= status < 600:  # after a 1xx, nginx would wait for the real reply
                raise ValueError(f"{status} cannot be the status of a whole reply")
            self.status = status
            try:
                usual = _usual_head(status, *map(tuple, headers))
            except TypeError:  # not `bytes`
                usual = None
            if usual and usual[1] and status not in BODILESS and self.scope["method"] != "HEAD":
                self.held = headers, usual  # until the body comes, as nginx would anyway
                return
            return await self._send_head(headers)
        if self.held and message["type"] == "http.response.body" and not message.get("more_body"):
            (head, length), body = self.held[1], message.get("body", b"")
            is_clear = self.keep_alive and not (self.disconnected or self.flow.write_paused)
            if is_clear and len(body) == length:
                self.on_last_byte()
                self.transport.write(head + body)
                self.response_started = self.response_complete = True
                self.held = None
                if self.message_event is not UNWATCHED:
                    self.message_event.set()
                return self.connection.on_response_complete()
        if self.held:
            headers, self.held = self.held[0], None
            await self._send_head(headers)
        await self._write(message)
        if self.response_complete or (self.disconnected and not message.get("more_body")):
            self.on_last_byte()
        elif not (self.chunked_encoding or self.expected_content_length):
            self._hand_on()

    async def _send_or_withhold(self, message: Any) -> None:
        if not self.withheld and message.get("status", 500) < 400:
            self.withheld = Withheld()
        for ready in self.withheld.add(message) if self.withheld else [message]:
            await self.send(ready, may_wait=False)

    async def send_withheld(self) -> None:
        """Call once the app has returned."""
        withheld, self.withheld = self.withheld, None
        for message in withheld.messages if withheld else ():
            await self.send(message, may_wait=False)

    async def _write(self, message: Any) -> None:
        if time() - self.written_at > LONG_SILENCE:
            self.see_if_nginx_left()
        await super().send(message)
        if not self.disconnected and (message.get("body") or not self.written_at):
            self.written_at = time()

    async def _send_head(self, headers: list[tuple[bytes, bytes]]) -> None:
        if self.more_body:  # the app may go on reading the connection after its reply
            self.keep_alive = False
        try:
            names = {bytes(name).lower() for name, _ in headers}
            # A reply of unknown length is a stream, which nginx must not hold back.
            if not names & {b"content-length", b"x-accel-buffering"}:
                headers.append((b"x-accel-buffering", b"no"))
            start: Any = {"type": "http.response.start", "status": self.status, "headers": headers}
            await self._write(start)
            if is_too_large(headers) and not self.disconnected:
                self.on_rejected()
        except Exception:  # a header is invalid, and nothing has been written
            self.response_started, self.chunked_encoding = False, None
            self.status, self.failure_status = 0, 502
            raise
        # If the head said "close", nginx does. Our closing on unread input could lose the reply.
        self.keep_alive = True
        if self.scope["method"] == "HEAD" or (self.status in BODILESS and self.chunked_encoding):
            self._hand_on()
            self.connection.loop.call_soon(self._stop_listening)  # or a stream might never end
        elif self.status in BODILESS or not (self.chunked_encoding or self.expected_content_length):
            self._hand_on()

    def _hand_on(self) -> None:
        """Free the connection for the next request. Nothing that the app does later reaches it."""
        if not (self.handed_on or self.disconnected):
            self.on_last_byte()
            self.handed_on, self.transport = True, _Nowhere()  # type: ignore[assignment]
            self.connection.on_response_complete()

    def _stop_listening(self) -> None:
        if not self.response_complete:
            self.disconnected = True
            self.message_event.set()

    async def fail(self) -> None:
        """The client gets an error if it has had nothing yet, or else sees the reply cut off."""
        if not self.response_started:
            await self.reply(self.failure_status, error_headers(self.failure_status))
        elif not self.response_complete:
            self.response_complete = True
            self.message_event.set()
            if not self.handed_on and not self.transport.is_closing():
                self.transport.write_eof()

    async def reply(self, status: int, headers: list[tuple[str, str]], body: bytes = b"") -> None:
        """Answer in place of the app."""
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        self.status, self.held = status, (encoded, _usual_head(status, *encoded))
        body = b"" if self.scope["method"] == "HEAD" else body
        await self.send({"type": "http.response.body", "body": body})


class Connection(HttpToolsProtocol):
    def __init__(self, app: Any, new_cycle: type[Cycle], server: Any) -> None:
        super().__init__(server.config, server.server_state, server.lifespan.state)
        self.app, self.new_cycle = app, new_cycle
        self.clean_context: Context = server.clean_context

    def on_headers_complete(self) -> None:
        parser, scope = self.parser, self.scope
        last: Any = self.cycle
        scope["method"] = parser.get_method().decode()
        if parser.should_upgrade() and self._should_upgrade():
            return
        scope["raw_path"], _, scope["query_string"] = self.url.partition(b"#")[0].partition(b"?")
        path = scope["raw_path"].decode("ascii")
        scope["path"] = unquote(path) if "%" in path else path
        self.cycle = self.new_cycle(self, self.deadline == inf)  # `retire` sets one
        if last is None or last.response_complete or last.handed_on:
            self._start_asgi_task(self.cycle, self.app)
        else:
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, self.app))

    def on_header(self, name: bytes, value: bytes) -> None:
        if name := _header_name(name):
            self.headers.append((name, value.rstrip(b" \t")))  # nginx answers `Expect`

    def on_message_complete(self) -> None:
        if (cycle := self.cycle) and cycle.message_event is UNWATCHED:
            cycle.more_body = False
        else:
            super().on_message_complete()

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        task = self.loop.create_task(cycle.run(app))
        if not task.done():  # it may be, if the app has made tasks start eagerly
            cycle.task = task
            self.tasks.add(task)

    def on_response_complete(self) -> None:
        """Start no idle timer: only nginx closes idle connections."""
        if self.pipeline:  # its task must not inherit the ContextVars of the request that is ending
            self.clean_context.copy().run(super().on_response_complete)
        elif self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        cycle: Any = self.cycle
        if cycle and cycle.handed_on and not cycle.more_body:
            self.cycle = None  # type: ignore[assignment]  # its clean-up must not be cancelled
        super().connection_lost(exc)
        self.cycle = None  # type: ignore[assignment]  # or each would keep the other alive

    def send_400_response(self, msg: str) -> None:
        self.transport.write(last_words(400))
        self.transport.close()
