"""The bare app that every Flask stack serves."""

import time

from flask import Flask, request

from .work import HELLO, burn_cpu, sometimes_block

app = Flask(__name__)


@app.get("/hello")
@app.get("/healthz")
def hello() -> dict[str, str]:
    return HELLO


@app.get("/wait")
def wait() -> dict[str, str]:
    time.sleep(0.1)
    return HELLO


@app.get("/cpu")
def cpu() -> dict[str, str]:
    burn_cpu(0.002)
    return HELLO


@app.get("/block")
def block() -> dict[str, str]:
    sometimes_block()
    return HELLO


@app.get("/work")
def work() -> dict[str, str]:
    burn_cpu(0.002)
    time.sleep(0.02)
    return HELLO


@app.get("/after")
def after() -> dict[str, str]:
    time.sleep(request.args.get("wait", 0.05, float))
    burn_cpu(0.01)
    return HELLO


@app.post("/upload")
def upload() -> str:
    body = request.get_data()
    time.sleep(0.1)
    return str(len(body))
