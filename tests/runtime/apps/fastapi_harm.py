"""Handlers that could harm other requests. flask_harm.py has the same routes."""

import asyncio
import sys

import harm
from fastapi import BackgroundTasks, Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi_app import app

tasks = set()


@app.middleware("http")  # it runs the handler in a task of its own
async def identify(request: Request, call_next):
    if name := request.headers.get("x-user"):
        harm.user.set(name)
    return await call_next(request)


async def job(seconds):
    await asyncio.sleep(seconds)
    harm.note("job")


@app.get("/me")
async def me():
    name = (harm.user.get() or "anonymous").encode()

    async def body():
        yield name
        await asyncio.sleep(0.05)

    return StreamingResponse(body(), headers={"content-length": str(len(name))})


async def leave():
    sys.exit(2)


@app.api_route("/raise/{kind}", methods=["GET", "DELETE"])
async def fail(kind: str):
    harm.note(kind)
    if kind == "timeout":
        await asyncio.wait_for(asyncio.sleep(1), 0.01)
    if kind == "exit-in-child":
        await asyncio.create_task(leave())
    raise {"cancel": asyncio.CancelledError, **harm.ERRORS}[kind]


@app.api_route("/do/{deed}", methods=["GET", "POST", "PUT"])
async def do(deed: str, n: float = 0, wait: float = 0):
    await asyncio.sleep(wait)
    return getattr(harm, deed)(n) or {}


@app.post("/after/{way}")
async def after(way: str, n: float, background: BackgroundTasks):
    if way == "task":
        tasks.add(asyncio.create_task(job(n)))
    if way == "stream":

        async def body():
            yield b"done"
            await job(n)

        return StreamingResponse(body(), headers={"content-length": "4"})
    if way == "hook":
        background.add_task(job, n)
    return PlainTextResponse("done")


@app.get("/short")
async def short():
    harm.note("short")
    return StreamingResponse(iter([b"abc"]), headers={"content-length": "10"})
