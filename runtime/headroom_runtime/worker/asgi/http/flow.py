"""Neither a fast sender nor a slow reader may fill a worker's memory."""

import asyncio
from typing import Any


class Flow(asyncio.Protocol):
    transport: Any
    is_reading = True
    writable: asyncio.Event | None = None  # while the transport's buffer is full

    def pause_reading(self) -> None:
        if self.is_reading:
            self.is_reading = False
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_reading and not self.transport.is_closing():
            self.is_reading = True
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self.writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self.writable:
            self.writable.set()
            self.writable = None
