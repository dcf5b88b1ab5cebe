"""Write a WSGI app's reply to nginx."""

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from time import time
from typing import Any
from wsgiref.util import is_hop_by_hop

from headroom_runtime.worker.proxy import heads
from headroom_runtime.worker.proxy.heads import Head
from headroom_runtime.worker.proxy.protocol import has_hung_up
from headroom_runtime.worker.request import Request

SERVICE_RESTART = b"\x88\x02" + (1012).to_bytes(2)  # the frame that closes a WebSocket
STATUS = re.compile(r"[0-9]{3}( [\t -~\x80-\xff]*)?")


@lru_cache(256)  # as the checks cost 5% of a request
def _head(method: str, status: str, *headers: tuple[str, str]) -> Head:
    if not STATUS.fullmatch(status):
        raise ValueError(f"{status!r} is not a status")
    if not all(isinstance(text, str) for header in headers for text in header):
        raise TypeError("a header's name and value must be text")
    code, said = int(status[:3]), {(name.lower(), value.lower()) for name, value in headers}
    # After any other 1xx, nginx would wait for the real reply.
    if code < 200 and (code != 101 or ("connection", "upgrade") not in said):
        raise ValueError(f"{code} cannot be the status of a whole reply")
    kept = [
        (name.encode("latin-1"), value.strip(" \t").encode("latin-1"))
        for name, value in headers
        if _is_passed_on(code, name.lower(), value.lower())
    ]
    return heads.make_head(method, status.encode("latin-1"), kept)


def _is_passed_on(code: int, name: str, value: str) -> bool:
    """As by gunicorn."""
    if is_hop_by_hop(name):
        return (name, value) == ("upgrade", "websocket") or (code, name) == (101, "connection")
    return name not in ("server", "date") and (code, name) != (204, "content-length")


def end_output(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_WR)


class Reply(Request):
    sock: socket.socket
    closes: bool  # whether the connection is not to be used again
    on_whole: Callable[[], None]
    note_route: Callable[[], None]

    def start_response(self, status: str, headers: Any, exc_info: Any = None) -> Any:
        if exc_info:
            with self.sending:
                if self.is_head_sent:
                    raise exc_info[1].with_traceback(exc_info[2])
                self.stream = None
        if self.head and not exc_info:
            raise AssertionError("the app called start_response twice")
        self.is_websocket = False  # the app has not taken the connection over
        self.note_route()
        self.start_reply(_head(self.method, status, *map(tuple, headers)))
        return self.write

    def write(self, data: bytes) -> None:
        if not (head := self.head):
            raise RuntimeError("the app did not call start_response")
        if not isinstance(data, bytes):
            raise TypeError(f"a reply is made of bytes, and the app gave {type(data).__name__}")
        if self.is_whole:  # the connection may be another request's by now
            if head.is_chunked:
                raise ValueError("the app wrote to a reply that has ended")
            return
        if self.stream:
            self.stream.note(data, time())
            with self.sending:
                self._send(head, heads.chunk(data))
        elif head.is_chunked:
            self._send(head, heads.chunk(data))
        else:
            self._send(head, data[: self.left] if head.has_body else b"")
            self.left -= len(data)
            if self.left <= 0 or not head.has_body:
                return self._hand_on()
        if data or not self.written_at:
            self.written_at = time()

    def end_reply(self) -> None:
        if not (self.is_whole or self.is_head_sent):
            self.write(b"")
        if self.is_whole or not self.head:
            return
        if not self.head.is_chunked:
            length = self.head.length or 0
            message = f"the reply ended after {length - self.left} bytes"
            raise ValueError(f"{message}, but its Content-Length is {length}")
        with self.sending:
            self._send(self.head, heads.LAST_CHUNK)
            self._hand_on()

    def answer(self, head: Head, body: bytes = b"") -> None:
        self.start_reply(head)
        self.write(body)

    def fail(self) -> None:
        """The client gets an error if it has had nothing yet, or else sees the reply cut off."""
        if self.is_whole:
            return
        with self.sending:
            self.disconnected = not self.has_client()  # now, as the failure makes nginx hang up too
            self.must_be_counted &= self.disconnected
            if not self.is_head_sent:
                self.status = 500
                with suppress(OSError):
                    self.sock.sendall(heads.error_head(500).closing())
            end_output(self.sock)

    def keep_nginx_waiting(self) -> None:
        """A head that still waits for the body goes alone, or nginx would hold it back too."""
        assert self.head
        if self._send_at_once(self.unsent_head(self.head, self.closes) or heads.HEARTBEAT):
            self.written_at = time()

    def cut(self) -> None:
        if self.is_websocket:
            self._send_at_once(SERVICE_RESTART)
            return
        if not self.is_head_sent:  # or nginx would send the request to another worker
            self.keep_nginx_waiting()
        end_output(self.sock)

    def _send_at_once(self, data: bytes) -> bool:
        try:
            self.sock.sendmsg([data], [], socket.MSG_DONTWAIT)  # gevent's `send` would still wait
        except OSError:  # nginx has hung up, or has yet to read what it was given
            return False
        return True

    def has_client(self) -> bool:
        return not (self.disconnected or has_hung_up(self.sock))

    def _send(self, head: Head, data: bytes) -> None:
        if len(data) < heads.SMALL_BODY:
            data = self.unsent_head(head, self.closes) + data
        else:
            self._send(head, b"")
        try:
            # gevent's `sendall` costs a second system call, which is rarely needed.
            if data and (sent := self.sock.send(data)) < len(data):
                self.sock.sendall(memoryview(data)[sent:])
        except OSError:
            self.disconnected = True
            raise

    def _hand_on(self) -> None:
        self.is_whole = True
        self.on_whole()
