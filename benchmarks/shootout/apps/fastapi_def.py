"""FastAPI with plain functions, with 512 threads for them in place of its 40."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI

from benchmarks.apps.work import HELLO, burn_cpu


@asynccontextmanager
async def more_threads(_: FastAPI) -> AsyncIterator[None]:
    current_default_thread_limiter().total_tokens = 512
    yield


app = FastAPI(lifespan=more_threads)


@app.get("/hello")
@app.get("/healthz")
def hello() -> dict[str, str]:
    return HELLO


# Checking the reply would queue for a thread again, so a short run would see no reply at all.
@app.get("/wait", response_model=None)
def wait() -> dict[str, str]:
    time.sleep(0.1)
    return HELLO


@app.get("/cpu")
def cpu() -> dict[str, str]:
    burn_cpu(0.002)
    return HELLO
