import asyncio

import common
import httpx2
from fastapi.responses import JSONResponse
from fastapi_app import app

from headroom_runtime.outbound import async_client, client

tasks = set()


@app.get("/relay")
async def relay(url: str):
    try:
        return {"status": (await async_client().get(url)).status_code}
    except httpx2.HTTPError as error:
        return JSONResponse({"error": type(error).__name__}, 502)


@app.get("/relay-on-a-thread")
def relay_on_a_thread(url: str):
    try:
        return {"status": client().get(url).status_code}
    except httpx2.HTTPError as error:
        return JSONResponse({"error": type(error).__name__}, 502)


@app.get("/start-a-call")
async def start_a_call(url: str):
    async def call():
        try:
            common.append("outcomes", (await async_client().get(url, timeout=60)).status_code)
        except httpx2.HTTPError as error:
            common.append("outcomes", type(error).__name__)

    async_client()
    tasks.add(asyncio.create_task(call()))
    await asyncio.sleep(0.1)  # so that it begins before the reply
    return {}
