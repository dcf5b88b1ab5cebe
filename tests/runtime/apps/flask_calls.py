from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import httpx2
from flask import request
from flask_app import app

from headroom_runtime.outbound import async_client, client
from headroom_runtime.outbound.blocking import Client


@app.get("/relay")
def relay():
    try:
        return {"status": client().get(request.args["url"]).status_code}
    except httpx2.HTTPError as error:
        return {"error": type(error).__name__}, 502


@app.get("/relay-async")
async def relay_async():
    try:
        return {"status": (await async_client().get(request.args["url"], timeout=60)).status_code}
    except httpx2.HTTPError as error:
        return {"error": type(error).__name__}, 502


@app.get("/time-allowed")
def time_allowed():
    echo = httpx2.MockTransport(lambda sent: httpx2.Response(200, json=sent.extensions["timeout"]))

    def read_timeout():
        return Client(transport=echo).get("http://stub.test", timeout=600).json()["read"]

    with ThreadPoolExecutor() as pool:
        return [read_timeout(), pool.submit(copy_context().run, read_timeout).result()]
