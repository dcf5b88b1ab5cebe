"""FastAPI with plain functions, which it runs on 40 threads."""

import time

from fastapi import FastAPI

from benchmarks.apps.work import HELLO, burn_cpu

app = FastAPI()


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
