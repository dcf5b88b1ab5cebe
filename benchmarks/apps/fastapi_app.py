"""The bare app that every FastAPI stack serves."""

import asyncio

from fastapi import FastAPI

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
