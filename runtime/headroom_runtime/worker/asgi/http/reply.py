"""An ASGI request's `receive` and `send`."""

import asyncio
from functools import lru_cache
from http.client import responses
from time import time
from typing import Any

from headroom_runtime.worker.asgi.http.commits import WithheldMessages
from headroom_runtime.worker.asgi.http.connection import Connection
from headroom_runtime.worker.proxy import heads
from headroom_runtime.worker.proxy.heads import Head
from headroom_runtime.worker.proxy.protocol import has_hung_up
from headroom_runtime.worker.request import Request

LONG_SILENCE = 0.25  # after this, it is worth a system call to ask whether nginx still waits


@lru_cache(256)
def _head(method: str, status: int, *headers: tuple[bytes, bytes]) -> Head:
    text = f"{status:d} {responses.get(status, '')}".encode()
    return heads.make_head(method, text, [(name.lower(), value) for name, value in headers])


class Reply(Request):
    connection: Connection
    # The request's body.
    body, more_body = b"", True
    said_more_body = True  # in the last message that the app received
    news: asyncio.Event | None = None  # most handlers never wait for a body, and need none
    # The reply.
    is_complete = False  # the app has said that it is done
    failure_status = 500
    lacks_thread = False  # its app was told so, by an exception
    withheld: WithheldMessages | None = None  # if a transaction was open when a success began

    def wake(self) -> None:
        if self.news:
            self.news.set()
            self.news = None

    async def receive(self) -> Any:
        if not (self.disconnected or self.is_complete):
            self.connection.transport.resume_reading()
            if not self.body and self.more_body == self.said_more_body:
                self.news = self.news or asyncio.Event()
                await self.news.wait()
        if self.disconnected or self.is_complete:
            return {"type": "http.disconnect"}
        body, self.body, self.said_more_body = self.body, b"", self.more_body
        return {"type": "http.request", "body": body, "more_body": self.more_body}

    async def send(self, message: Any, may_withhold: bool = True) -> None:
        if (self.open_transactions or self.withheld) and may_withhold:
            return await self._send_or_withhold(message)
        head, kind = self.head, message["type"]
        if not head and kind == "http.response.start":
            return self._start(message["status"], message.get("headers", ()))
        if self.connection.writable and not (self.disconnected or self.is_whole):
            await self.connection.writable.wait()
        if head and kind == "http.response.body" and not self.is_complete:
            self._write(head, message.get("body", b""), not message.get("more_body"))
        elif not self.disconnected:
            raise RuntimeError(f"the app sent {kind} out of turn")

    async def _send_or_withhold(self, message: Any) -> None:
        if not self.withheld and message.get("status", 500) < 400:
            self.withheld = WithheldMessages()
        for ready in self.withheld.add(message) if self.withheld else [message]:
            await self.send(ready, may_withhold=False)

    async def send_withheld(self) -> None:
        """Call once the app has returned."""
        withheld, self.withheld = self.withheld, None
        for message in withheld.messages if withheld else ():
            await self.send(message, may_withhold=False)

    def _start(self, status: int, headers: Any) -> None:
        if not 200 <= status < 600:  # after a 1xx, nginx would wait for the real reply
            raise ValueError(f"{status} cannot be the status of a whole reply")
        pairs = [*map(tuple, headers)]
        if status == 500 and self.lacks_thread and not self.has_stored:
            # A task group or an `except Exception` has turned the refusal into a crash.
            status, pairs = 503, [*pairs, (b"retry-after", b"1")]
        try:
            head = _head(self.method, status, *pairs)
        except Exception:  # they cannot be hashed, or one is invalid
            self.failure_status = 502
            head = _head.__wrapped__(self.method, status, *pairs)
            self.failure_status = 500
        self.start_reply(head)
        # The head of a small reply waits for its body, as it would in nginx.
        if head.has_body and 0 < self.left < heads.SMALL_BODY:
            return
        self._write(head, b"", is_last=False)
        if self.method == "HEAD" or (head.is_chunked and not head.has_body):
            asyncio.get_running_loop().call_soon(self.lose_client)  # or a stream might never end

    def _write(self, head: Head, data: bytes, is_last: bool) -> None:
        if type(data) is not bytes:  # what is no buffer must fail before it is counted as sent
            data = bytes(memoryview(data or b""))
        if self.stream and not self.disconnected:
            self.stream.note(data, time())
        left = self.left - len(data)
        if self.method == "HEAD":
            data, left = b"", 0
        elif head.is_chunked:
            data, left = heads.chunk(data) + heads.LAST_CHUNK if is_last else heads.chunk(data), 0
        elif left < 0 and not self.disconnected:
            self._write(head, b"", is_last=False)
            raise RuntimeError("the reply is longer than its Content-Length")
        self.left = left
        now, connection = time(), self.connection
        is_all = not head.has_body or (is_last if head.is_chunked else not left)
        is_first_of_many = not (is_all or self.is_head_sent)
        if is_first_of_many or now - (self.written_at or self.arrived) > LONG_SILENCE:
            self.has_client()
        if self.disconnected:
            if is_last:
                self.stage = "replied"
                self.count(now)
            return
        if not self.is_whole:  # after that, the connection serves the next request
            # With some of its body still to come, the app may go on reading the connection.
            data = self.unsent_head(head, self.more_body or self.state.is_draining) + data
            if is_all:
                self.count(now)  # not at its release, as background tasks may follow
                self.is_whole, self.stage = True, "replied"
                connection.transport.resume_reading()
                if connection.waiting:
                    connection.start_next_soon()
            elif data:
                self.written_at = now
            connection.transport.write(data)
        if is_last and left:
            raise RuntimeError("the reply is shorter than its Content-Length")
        self.is_complete = is_last
        if is_last and (self.news or self.span):
            self.wake()
            self.end_span()

    async def answer(self, head: Head, body: bytes = b"") -> None:
        self.start_reply(head)
        self._write(head, body, is_last=True)

    async def fail(self) -> None:
        """The client gets an error if it has had nothing yet, or else sees the reply cut off."""
        self.must_be_counted &= not self.has_client()
        if not self.is_head_sent:
            await self.answer(heads.error_head(self.failure_status))
        elif not self.is_complete:
            self.is_complete = True
            self.wake()
            if not (self.is_whole or self.connection.transport.is_closing()):
                self.connection.transport.write_eof()

    def keep_nginx_waiting(self) -> None:
        if self.stream and self.connection.writable:  # the app is waiting for a slow client
            self.stream.active_at = time()
        elif not self.is_complete and self.has_client():
            self.connection.transport.write(heads.HEARTBEAT)
            self.written_at = time()

    def cut(self) -> None:
        self.lose_client()
        self.connection.transport.write_eof()

    def has_client(self) -> bool:
        """The loop cannot notice while a handler blocks it, or while a body is unread."""
        if not (self.disconnected or self.is_whole or self.is_complete):
            transport = self.connection.transport
            is_closing = transport.is_closing()
            self.disconnected = is_closing or has_hung_up(transport.get_extra_info("socket"))
        return not self.disconnected

    def lose_client(self) -> None:
        self.disconnected |= not self.is_complete
        self.wake()
