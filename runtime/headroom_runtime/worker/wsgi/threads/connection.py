"""A connection from nginx to the threaded worker. It holds a thread only while a request runs."""

import logging
from contextlib import suppress
from selectors import EVENT_READ
from socket import MSG_DONTWAIT

from headroom_runtime.worker.proxy.protocol import error_reply
from headroom_runtime.worker.wsgi.connection import BaseConnection
from headroom_runtime.worker.wsgi.exchange import PROBE_LINES
from headroom_runtime.worker.wsgi.threads.queue import Request

log = logging.getLogger("worker")


class Connection(BaseConnection):
    def await_request(self) -> None:
        if self.ahead:
            self._begin()
        else:  # epoll and kqueue take this from any thread
            self.worker.poller.register(self.sock, EVENT_READ, self._read)

    def open(self) -> None:
        """A probe comes on a new connection, and should not wait for another turn."""
        with suppress(OSError):
            self.ahead = self.sock.recv(2**15, MSG_DONTWAIT)
        self.await_request()

    def _has_whole_request(self) -> bool:
        is_bare = b"\r\nContent-Length:" not in self.ahead and b"chunked" not in self.ahead
        return self.ahead.endswith(b"\r\n\r\n") if is_bare else super()._has_whole_request()

    def _read(self, _: object) -> None:
        self.worker.poller.unregister(self.sock)
        self.ahead = self._receive()
        self._begin() if self.ahead else self._close()

    def _begin(self) -> None:
        if self.ahead.startswith(PROBE_LINES) and self._has_whole_request():
            self._serve()
        else:
            self.worker.queue.join(Request(self.ahead, self._serve_on_thread, self._refuse))

    def _serve_on_thread(self, queued: tuple[bool, bool]) -> None:
        try:
            self._serve(queued)
        except BaseException:  # the pool must not lose the thread
            log.exception("cannot serve a request")

    def _refuse(self, reason: str) -> None:
        is_reusable, self.ahead = self.worker.alive and self._has_whole_request(), b""
        with suppress(OSError):
            self.sock.sendall(error_reply(503, reason, closes=not is_reusable))
        if is_reusable:
            return self.await_request()
        # Closing on input that is unread could make nginx miss the reply, and try again.
        self._end_output()
        self.worker.poller.register(self.sock, EVENT_READ, self._discard)

    def _discard(self, _: object) -> None:
        if not self._receive():
            self.worker.poller.unregister(self.sock)
            self._close()

    def _receive(self) -> bytes:
        try:
            return self.sock.recv(2**15)  # type: ignore[no-any-return]
        except OSError:
            return b""
