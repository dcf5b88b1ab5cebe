"""The bare app on Sanic."""

# The framework is not in this environment, so its types are unknown.
# mypy: allow-untyped-decorators

import asyncio

from sanic import HTTPResponse, Request, Sanic, json

from benchmarks.apps.work import HELLO, burn_cpu

app = Sanic("shootout")


@app.get("/hello")
@app.get("/healthz", name="healthz")
async def hello(_: Request) -> HTTPResponse:
    return json(HELLO)


@app.get("/wait")
async def wait(_: Request) -> HTTPResponse:
    await asyncio.sleep(0.1)
    return json(HELLO)


@app.get("/cpu")
async def cpu(_: Request) -> HTTPResponse:
    burn_cpu(0.002)
    return json(HELLO)
