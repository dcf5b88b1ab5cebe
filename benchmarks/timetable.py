"""Load in which every request is sent when it is due, on as many connections as that takes."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from time import monotonic
from typing import Any

GIVE_UP_AFTER = 5
MOST_CONNECTIONS = 8000  # a request that is due while all are busy is left out
LENGTH = re.compile(rb"content-length: (\d+)")


@dataclass(frozen=True, slots=True)
class Reply:
    due: float
    seconds: float
    status: int  # 0: none
    retry_after: bool


def evenly(rate: float, seconds: float) -> Iterator[float]:
    return (number / rate for number in range(round(rate * seconds)))


def at_random(rate: float, seconds: float, seed: int) -> Iterator[float]:
    """Poisson arrivals."""
    random, due = Random(seed), 0.0
    while (due := due + random.expovariate(rate)) < seconds:
        yield due


class _Connection(asyncio.Protocol):
    transport: Any = None
    tries = 0

    def __init__(self, run: "_Run") -> None:
        self.run, self.received = run, b""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.write(self.run.request)

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, is_whole, body = self.received.lower().partition(b"\r\n\r\n")
        if is_whole and len(body) >= int(LENGTH.findall(head)[0]):
            self.received = b""
            if b"connection: close" in head:
                self.transport.close()
            else:
                self.run.idle.append(self)
            self.run.finish(self, int(head[9:12]), b"retry-after" in head)

    def connection_lost(self, exc: Exception | None) -> None:
        self.run.finish(self)


class _Run:
    def __init__(
        self, url: str, path: str, again: Callable[[Reply, int], bool], version: str = "1.1"
    ) -> None:
        """`again` says whether a client sends once more, after a reply and so many tries."""
        self.request = f"GET {path} HTTP/{version}\r\nHost: bench\r\n\r\n".encode()
        self.port, self.again, self.start = int(url.rpartition(":")[2]), again, monotonic()
        self.idle: list[_Connection] = []
        self.busy: dict[_Connection, float] = {}  # when each one's request was due, oldest first
        self.opening: set[asyncio.Task[None]] = set()
        self.replies: list[Reply] = []

    def send(self, due: float, tries: int = 1) -> None:
        while self.idle and self.idle[-1].transport.is_closing():
            self.idle.pop()
        if len(self.busy) >= MOST_CONNECTIONS:
            return
        if self.idle:
            self.busy[connection := self.idle.pop()] = due
            connection.transport.write(self.request)
        else:
            self.busy[connection := _Connection(self)] = due
            self.opening.add(task := asyncio.create_task(self._open(connection)))
            task.add_done_callback(self.opening.discard)
        connection.tries = tries

    async def _open(self, connection: _Connection) -> None:
        with suppress(OSError):  # it is given up on in time
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: connection, "127.0.0.1", self.port)

    def finish(self, connection: _Connection, status: int = 0, retry_after: bool = False) -> None:
        if (due := self.busy.pop(connection, None)) is not None:
            now = monotonic() - self.start
            self.replies.append(reply := Reply(due, now - due, status, retry_after))
            if self.again(reply, connection.tries):
                self.send(now, connection.tries + 1)

    def give_up_on_old_ones(self) -> None:
        while self.busy:
            connection, due = next(iter(self.busy.items()))
            if monotonic() - self.start - due < GIVE_UP_AFTER:
                return
            self.finish(connection)
            if connection.transport:
                connection.transport.close()


async def offer(url: str, path: str, timetable: Iterable[float], retries: int = 0) -> list[Reply]:
    """An open loop. A request that is refused is sent again at once, `retries` times."""
    run = _Run(url, path, lambda reply, tries: reply.status == 503 and tries <= retries)
    return await _follow(run, timetable)


async def in_a_loop(url: str, path: str, clients: int, seconds: float) -> list[Reply]:
    """A closed loop. Each client sends again as soon as it has a reply."""
    run = _Run(url, path, lambda reply, _tries: reply.due + reply.seconds < seconds)
    return await _follow(run, evenly(clients, 1))


async def probe(url: str, timetable: Iterable[float]) -> list[Reply]:
    """As a kubelet does, each on a new connection. On a thread, so our load cannot delay them."""
    run = _Run(url, "/healthz", lambda _reply, _tries: False, version="1.0")
    return await asyncio.to_thread(asyncio.run, _follow(run, timetable))


async def _follow(run: _Run, timetable: Iterable[float]) -> list[Reply]:
    for number, due in enumerate(timetable):
        if (early := run.start + due - monotonic()) > 0 or number % 100 == 0:
            await asyncio.sleep(max(early, 0.001) if early > 0 else 0)
            run.give_up_on_old_ones()
        run.send(due)
    while run.busy:
        await asyncio.sleep(0.01)
        run.give_up_on_old_ones()
    for connection in run.idle:
        connection.transport.close()
    return run.replies
