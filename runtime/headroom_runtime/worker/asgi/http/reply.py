"""An ASGI request's `receive` and `send`."""

import asyncio
from functools import lru_cache
from http.client import responses
from time import time
from typing import Any

from headroom_runtime.worker.asgi.http.commits import WithheldMessages
from headroom_runtime.worker.asgi.http.flow import Flow
from headroom_runtime.worker.proxy.heads import (
    LAST_CHUNK,
    SMALL_BODY,
    Head,
    chunk,
    error_head,
    make_head,
)
from headroom_runtime.worker.proxy.protocol import has_hung_up
from headroom_runtime.worker.request import Request

LONG_SILENCE = 0.25  # after this, it is worth a system call to ask whether nginx still waits


@lru_cache(256)
def _head(method: str, status: int, *headers: tuple[bytes, bytes]) -> Head:
    text = f"{status:d} {responses.get(status, '')}".encode()
    return make_head(method, text, [(name.lower(), value) for name, value in headers])


class Reply(Request):
    flow: Flow
    # The request's body.
    body, more_body = b"", True
    has_news = False
    news: asyncio.Event | None = None  # most handlers never wait for a body, and need none
    # The reply.
    head: Head | None = None
    is_head_sent = False
    left = 0  # of its length
    is_complete = False  # the app has said that it is done
    failure_status = 500
    withheld: WithheldMessages | None = None  # if a transaction was open when a success began

    def wake(self) -> None:
        self.has_news = True
        if self.news:
            self.news.set()
            self.news = None

    async def receive(self) -> Any:
        if not (self.disconnected or self.is_complete):
            self.flow.resume_reading()
            if not self.has_news:
                self.news = self.news or asyncio.Event()
                await self.news.wait()
            self.has_news = False
        if self.disconnected or self.is_complete:
            return {"type": "http.disconnect"}
        body, self.body = self.body, b""
        return {"type": "http.request", "body": body, "more_body": self.more_body}

    async def send(self, message: Any, may_withhold: bool = True) -> None:
        if (self.open_transactions or self.withheld) and may_withhold:
            return await self._send_or_withhold(message)
        if self.flow.writable and not self.disconnected:
            await self.flow.writable.wait()
        if not self.head and message["type"] == "http.response.start":
            self._start(message["status"], message.get("headers", ()))
        elif self.head and message["type"] == "http.response.body" and not self.is_complete:
            self._write(self.head, message.get("body", b""), not message.get("more_body"))
        elif not self.disconnected:
            raise RuntimeError(f"the app sent {message['type']} out of turn")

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
        try:
            try:
                head = _head(self.method, status, *pairs)
            except TypeError:  # they cannot be hashed
                head = _head.__wrapped__(self.method, status, *pairs)
        except Exception:  # a header is invalid
            self.failure_status = 502
            raise
        self.head, self.status, self.stage = head, status, "streaming"
        self.left = head.length or 0
        # The head of a small reply waits for its body, as it would in nginx.
        if not (head.has_body and 0 < self.left < SMALL_BODY):
            self._write(head, b"", is_last=False)
        if self.method == "HEAD" or (head.is_chunked and not head.has_body):
            asyncio.get_running_loop().call_soon(self.lose_client)  # or a stream might never end

    def _write(self, head: Head, data: bytes, is_last: bool) -> None:
        if type(data) is not bytes:  # what is no buffer must fail before it is counted as sent
            data = bytes(memoryview(data))
        if self.method == "HEAD":
            data, self.left = b"", 0
        elif head.is_chunked:
            data = chunk(data) + LAST_CHUNK if is_last else chunk(data)
        elif len(data) <= self.left:
            self.left -= len(data)
        elif not self.disconnected:
            self._write(head, b"", is_last=False)
            raise RuntimeError("the reply is longer than its Content-Length")
        if not self.is_whole:  # after that, the connection serves the next request
            is_all = is_last if head.is_chunked else not self.left
            self._put(head, data, is_all or not head.has_body)
        if is_last and self.disconnected:
            self.end(time())
        elif is_last and self.left:
            raise RuntimeError("the reply is shorter than its Content-Length")
        elif is_last:
            self.is_complete = True
            self.wake()
            if self.span:  # background tasks may follow
                self.end_span()

    def _put(self, head: Head, data: bytes, is_all: bool) -> None:
        now = time()
        if now - (self.written_at or self.arrived) > LONG_SILENCE:
            self.has_client()
        if self.disconnected:
            return
        if not self.is_head_sent:
            # With some of its body still to come, the app may go on reading the connection.
            closes = self.more_body or self.state.is_draining
            self.is_head_sent, data = True, (head.closing() if closes else head.text) + data
            if head.is_too_large:
                self.must_be_counted = False
        if is_all:
            self.is_whole = True
            self.end(now)
            self.flow.resume_reading()
        elif data:
            self.written_at = now
        self.flow.transport.write(data)

    def end(self, now: float) -> None:
        """Counted now, as background tasks may follow."""
        self.stage = "replied"
        if not self.state.is_forked_child:
            self.count(now)

    async def answer(self, head: Head, body: bytes = b"") -> None:
        self.head, self.left = head, head.length or 0
        self._write(head, body, is_last=True)

    async def fail(self) -> None:
        """The client gets an error if it has had nothing yet, or else sees the reply cut off."""
        self.must_be_counted &= not self.has_client()
        if not self.is_head_sent:
            self.status = self.failure_status
            await self.answer(error_head(self.failure_status))
        elif not self.is_complete:
            self.is_complete = True
            self.wake()
            if not (self.is_whole or self.flow.transport.is_closing()):
                self.flow.transport.write_eof()

    def has_client(self) -> bool:
        """The loop cannot notice while a handler blocks it, or while a body is unread."""
        if not (self.disconnected or self.is_whole or self.is_complete):
            transport = self.flow.transport
            is_closing = transport.is_closing()
            self.disconnected = is_closing or has_hung_up(transport.get_extra_info("socket"))
        return not self.disconnected

    def lose_client(self) -> None:
        self.disconnected |= not self.is_complete
        self.wake()
