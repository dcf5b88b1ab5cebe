"""The bare app that every FastAPI stack serves."""

import asyncio
import time

from fastapi import FastAPI, Request, WebSocket

from .work import HELLO, burn_cpu, sometimes_block

app = FastAPI()


@app.get("/hello")
@app.get("/healthz")
async def hello() -> dict[str, str]:
    return HELLO


@app.get("/wait")
async def wait() -> dict[str, str]:
    await asyncio.sleep(0.1)
    return HELLO


@app.get("/cpu")
async def cpu() -> dict[str, str]:
    burn_cpu(0.002)
    return HELLO


@app.get("/block")
async def block() -> dict[str, str]:
    sometimes_block()
    return HELLO


@app.get("/work")
async def work() -> dict[str, str]:
    burn_cpu(0.002)
    await asyncio.sleep(0.02)
    return HELLO


@app.get("/after")
async def after(wait: float = 0.05) -> dict[str, str]:
    await asyncio.sleep(wait)
    burn_cpu(0.01)
    return HELLO


@app.get("/def/{seconds}")
def on_a_thread(seconds: float) -> dict[str, str]:
    time.sleep(seconds)
    return HELLO


@app.get("/quick")
def quick() -> dict[str, str]:
    return HELLO


@app.get("/to_thread/{seconds}")
@app.get("/quick_to_thread")
async def in_the_executor(seconds: float = 0) -> dict[str, str]:
    await asyncio.to_thread(time.sleep, seconds)
    return HELLO


@app.post("/upload")
async def upload(request: Request) -> int:
    body = await request.body()
    await asyncio.sleep(0.1)
    return len(body)


@app.websocket("/ws")
async def echo(socket: WebSocket) -> None:
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)
