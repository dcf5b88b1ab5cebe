"""The routes of the ordinary workloads, beside those of the bare app."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from fastapi import BackgroundTasks, Request, Response
from fastapi.responses import StreamingResponse

from . import work
from .fastapi_app import app


@app.get("/compute")
async def compute(seconds: float) -> dict[str, str]:
    work.burn_cpu(seconds)
    return work.HELLO


@app.get("/events/sync")
def sync_events(count: int, gap: float) -> Response:
    return StreamingResponse(work.events(count, gap), 200, work.UNBUFFERED, "text/event-stream")


@app.get("/events/async")
async def async_events(count: int, gap: float) -> Response:
    async def events() -> AsyncIterator[bytes]:
        for _ in range(count):
            await asyncio.sleep(gap)
            yield work.EVENT

    return StreamingResponse(events(), 200, work.UNBUFFERED, "text/event-stream")


@app.get("/download")
async def download() -> Response:
    return Response(work.download())


async def process(_body: bytes, seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.post("/later")
async def later(request: Request, seconds: float, tasks: BackgroundTasks) -> dict[str, str]:
    tasks.add_task(process, await request.body(), seconds)
    return work.HELLO


@app.post("/crash")
def crash(document: dict[str, Any]) -> str:
    return str(document["missing"])


@app.get("/crash-late")
def crash_late() -> str:
    return work.load_and_fail()


@app.get("/matrices")
def matrices() -> dict[str, float]:
    return work.multiply_matrices()
