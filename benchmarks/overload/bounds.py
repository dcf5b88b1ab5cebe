"""An instance's memory when it is sent more uploads or WebSockets than it takes."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from typing import Any

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from benchmarks.compare import judge
from benchmarks.stacks import Service, Stack, ours

CHARTS_LIMIT_MB = 512


async def uploads(stack: Stack, count: int, size: int) -> list[int]:
    """They all send their last byte together."""
    nearly_sent, body = asyncio.Barrier(count), bytes(size - 1)

    async def upload() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", int(stack.url.split(":")[2]))
        writer.write(b"POST /upload HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % size)
        for start in range(0, size, 2**18):
            writer.write(body[start : start + 2**18])
            await writer.drain()
        await nearly_sent.wait()
        writer.write(b"x")
        status = int((await reader.readline())[9:12])
        writer.close()
        return status

    return await asyncio.gather(*(upload() for _ in range(count)))


async def websockets(stack: Stack, count: int) -> list[int]:
    """With compression, as browsers ask for."""
    statuses, held = [], []
    for _ in range(count):
        try:
            held.append(socket := await connect(f"ws{stack.url[4:]}/ws", proxy=None))
            await socket.send("a message " * 100)
            statuses.append(200 if await socket.recv() else 0)
        except InvalidStatus as error:
            statuses.append(error.response.status_code)
    await asyncio.sleep(1)
    await asyncio.gather(*(socket.close() for socket in held))
    return statuses


async def _assess(name: str, stack: Stack, load: Coroutine[Any, Any, list[int]]) -> bool:
    task, peak = asyncio.create_task(load), 0.0
    while not task.done():
        peak = max(peak, await asyncio.to_thread(stack.memory_mb))
    statuses = Counter(task.result())
    claim = f"{name}: {peak:.0f} MiB (under {CHARTS_LIMIT_MB}), with statuses {dict(statuses)}"
    return judge(claim, peak < CHARTS_LIMIT_MB and {200} <= set(statuses) <= {200, 503})


def measure(service: Service) -> list[bool]:
    met = []
    for count, size in ((60, 10_000_000), (1000, 900_000)):
        with ours(service) as stack:
            name = f"{count} uploads of {size / 1e6:g} MB"
            met.append(asyncio.run(_assess(name, stack, uploads(stack, count, size))))
    if service.framework == "fastapi":
        with ours(service) as stack:
            met.append(asyncio.run(_assess("3072 WebSockets", stack, websockets(stack, 3072))))
    return met
