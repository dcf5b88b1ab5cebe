"""A connection from nginx to the threaded worker. It holds a thread only while a request runs."""

from contextlib import suppress
from selectors import EVENT_READ
from socket import MSG_DONTWAIT

from headroom_runtime.worker.proxy.heads import error_head
from headroom_runtime.worker.wsgi.connection import READ_SIZE, BaseConnection
from headroom_runtime.worker.wsgi.exchange import PROBE_LINES
from headroom_runtime.worker.wsgi.parser import WholeRequest
from headroom_runtime.worker.wsgi.reply import end_output
from headroom_runtime.worker.wsgi.threads.exchange import ThreadExchange


class Connection(BaseConnection):
    def await_request(self) -> None:
        if self.ahead:
            self._begin()
        else:  # epoll and kqueue take this from any thread
            self.server.selector.register(self.sock, EVENT_READ, self._read)

    def open(self) -> None:
        """A probe comes on a new connection, and should not wait for another turn."""
        with suppress(OSError):
            self.ahead = self.sock.recv(READ_SIZE, MSG_DONTWAIT)
        self.await_request()

    def _has_whole_request(self) -> bool:
        if b"\r\nContent-Length:" in self.ahead or b"chunked" in self.ahead:
            return WholeRequest(self.server.worker.cfg).parse(self.ahead)
        return self.ahead.endswith(b"\r\n\r\n")

    def _read(self) -> None:
        self.server.selector.unregister(self.sock)
        self.ahead = self._receive()
        self._begin() if self.ahead else self.close()

    def _begin(self) -> None:
        exchange = ThreadExchange(self.server, self.sock)
        if self.ahead.startswith(PROBE_LINES) and self._has_whole_request():
            self.serve(exchange)
        else:
            exchange.connection = self
            self.server.pool.join(exchange)

    def refuse(self, reason: str) -> None:
        is_reusable = self._has_whole_request() and not self.server.state.is_draining
        head, self.ahead = error_head(503, reason), b""
        with suppress(OSError):
            self.sock.sendall(head.text if is_reusable else head.closing())
        if is_reusable:
            return self.await_request()
        # Closing on input that is unread could make nginx miss the reply, and try again.
        end_output(self.sock)
        self.server.selector.register(self.sock, EVENT_READ, self._discard)

    def _discard(self) -> None:
        if not self._receive():
            self.server.selector.unregister(self.sock)
            self.close()

    def _receive(self) -> bytes:
        try:
            return self.sock.recv(READ_SIZE)
        except OSError:
            return b""
