"""One kept-alive connection from nginx to an ASGI app. The `on_` methods are httptools' callbacks.

A request starts once nginx has the whole of the last reply, and only nginx closes a connection.
"""

import asyncio
import logging
from contextvars import copy_context
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from headroom_runtime.worker.proxy.heads import error_head
from headroom_runtime.worker.proxy.protocol import is_forgery

MOST_BYTES_UNREAD = 2**16


@lru_cache(256)
def _header_name(name: bytes) -> bytes:
    """Empty for a header that is dropped."""
    return b"" if is_forgery(name.decode("latin-1")) else name.lower()


class Connection(asyncio.Protocol):
    arriving: Any = None  # the exchange whose bytes are being read
    exchange: Any = None  # the one that was last started
    writable: asyncio.Event | None = None  # while the transport's buffer is full

    def __init__(self, server: Any) -> None:
        self.server, self.no_request = server, copy_context()
        self.waiting: list[Any] = []
        self.url, self.headers = b"", list[tuple[bytes, bytes]]()
        self.parser: Any = HttpRequestParser(self)

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.server.connections.add(self)

    def connection_lost(self, _error: Exception | None) -> None:
        self.server.connections.discard(self)
        exchange, self.waiting = self.exchange, []
        self.arriving = self.exchange = self.parser = None  # or each would keep the other alive
        # The clean-up of one whose reply is whole must not be cancelled.
        if exchange and (exchange.more_body or not exchange.is_whole):
            exchange.lose_client()
        self.resume_writing()

    def pause_writing(self) -> None:
        self.writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self.writable:
            self.writable.set()
            self.writable = None

    def shutdown(self) -> None:
        """At the end of a drain, as uvicorn's WebSockets are asked too."""
        if not self.exchange or self.exchange.is_complete:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except HttpParserError:
            logging.getLogger("worker").warning("a request that nginx passed on cannot be parsed")
            if not (self.exchange and self.exchange.is_head_sent and not self.exchange.is_whole):
                self.transport.write(error_head(400).closing())
            return self.transport.close()  # type: ignore[no-any-return]
        except HttpParserUpgrade:
            if dict(self.arriving.scope["headers"]).get(b"upgrade", b"").lower() == b"websocket":
                return self._hand_over()
        self._start_next()

    def _start_next(self) -> None:
        if self.waiting and (not self.exchange or self.exchange.is_whole):
            exchange = self.exchange = self.waiting.pop(0)
            task = self.server.loop.create_task(exchange.run())
            if not task.done():  # it may be, if the app has made tasks start eagerly
                exchange.task = task
                self.server.tasks.add(task)

    def start_next_soon(self) -> None:
        """Its task must not inherit the ContextVars of the request that is ending."""
        self.server.loop.call_soon(self._start_next, context=self.no_request)

    def forget(self, exchange: Any) -> None:
        """One that has ended. If it stayed in memory, it would be taken for garbage."""
        if self.exchange is exchange:
            self.exchange = None
        if self.arriving is exchange:
            self.arriving = None

    def _hand_over(self) -> None:
        """To uvicorn, which reads the handshake for itself."""
        scope = self.arriving.scope
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"])))
        lines = [b"%b %b HTTP/1.1" % (self.parser.get_method(), target)]
        lines += [b"%b: %b" % header for header in scope["headers"]]
        self.connection_lost(None)
        websocket = self.server.new_websocket()
        self.transport.set_protocol(websocket)
        websocket.connection_made(self.transport)
        websocket.data_received(b"\r\n".join([*lines, b"", b""]))

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name := _header_name(name):
            self.headers.append((name, value.rstrip(b" \t")))  # nginx answers `Expect`

    def on_headers_complete(self) -> None:
        raw_path, _, query = self.url.partition(b"#")[0].partition(b"?")
        path = raw_path.decode("ascii")
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "method": self.parser.get_method().decode(),
            "root_path": "",
            "path": unquote(path) if "%" in path else path,
            "raw_path": raw_path,
            "query_string": query,
            "headers": self.headers,
            "state": self.server.app_state.copy(),
        }
        self.arriving = self.server.new_exchange(self, scope)
        self.waiting.append(self.arriving)

    def on_body(self, body: bytes) -> None:
        if not self.arriving.is_complete:
            self.arriving.body += body
            if len(self.arriving.body) > MOST_BYTES_UNREAD:
                self.transport.pause_reading()
            self.arriving.wake()

    def on_message_complete(self) -> None:
        self.url, self.headers = b"", []  # not before its trailers, or the next would get those
        self.arriving.more_body = False
        if self.arriving.news:
            self.arriving.wake()
