"""A client that can be slow. It speaks HTTP/1.0, so a reply ends when its connection does."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic

from benchmarks.stacks import Stack

GIVE_UP_AFTER = 60
PIECE = 2**16


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes = b""
    header: str = "Accept: */*"
    status: int = 200  # of a reply that counts as served
    length: int | None = None  # of its body, where that could be cut short
    bytes_a_second: float | None = None


@dataclass(frozen=True)
class Reply:
    seconds: float
    fault: str  # empty if it was served


async def send(stack: Stack, call: Call) -> Reply:
    began = monotonic()
    try:
        async with asyncio.timeout(GIVE_UP_AFTER):
            fault = _fault(call, *await _exchange(stack, call))
    except (OSError, EOFError):
        fault = "no reply"
    return Reply(monotonic() - began, fault)


async def on_time(stack: Stack, call: Call, timetable: Iterable[float]) -> list[Reply]:
    """An open loop: each is sent when it is due."""
    began, sent = monotonic(), []
    for due in timetable:
        await asyncio.sleep(began + due - monotonic())
        sent.append(asyncio.create_task(send(stack, call)))
    return await asyncio.gather(*sent)


async def in_a_pool(stack: Stack, call: Call, clients: int, seconds: float) -> list[Reply]:
    """A closed loop: each client sends again as soon as it has a reply."""
    until, replies = monotonic() + seconds, []

    async def client() -> None:
        while monotonic() < until:
            replies.append(await send(stack, call))

    await asyncio.gather(*(client() for _ in range(clients)))
    return replies


async def _exchange(stack: Stack, call: Call) -> tuple[bytes, int]:
    """Gives the reply's head, and the length of its body."""

    async def pace(size: int) -> None:
        if call.bytes_a_second:
            await asyncio.sleep(size / call.bytes_a_second)

    reader, writer = await asyncio.open_connection("127.0.0.1", int(stack.url.split(":")[2]))
    try:
        lines = [f"{'POST' if call.body else 'GET'} {call.path} HTTP/1.0", "Host: bench"]
        lines += [call.header, f"Content-Length: {len(call.body)}", "", ""]
        writer.write("\r\n".join(lines).encode())
        for start in range(0, len(call.body), PIECE):
            writer.write(call.body[start : start + PIECE])
            await writer.drain()
            await pace(PIECE)
        head, length = await reader.readuntil(b"\r\n\r\n"), 0
        while piece := await reader.read(PIECE):
            length += len(piece)
            await pace(len(piece))
        return head, length
    finally:
        writer.close()


def _fault(call: Call, head: bytes, length: int) -> str:
    if (status := int(head[9:12])) != call.status:
        reason = head.lower().partition(b"x-request-refused: ")[2].partition(b"\r")[0]
        return f"{status} {reason.decode()}".strip()
    return "" if call.length in (None, length) else "cut short"
