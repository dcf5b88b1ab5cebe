"""Flask with async views."""

import asyncio

from flask import Flask

from benchmarks.apps.work import HELLO, burn_cpu

app = Flask(__name__)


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
