import asyncio
import os

import failing
from shop.app import create_app

app = create_app()


@app.get("/fail/{place}")
async def fail(place: str):
    failing.loop = asyncio.get_running_loop()
    await asyncio.to_thread(failing.fail, place)


@app.get("/of-this-framework")
async def invalid_reply() -> failing.Book:
    return {"password": failing.secret("reply")}


@app.post("/die")
async def die():
    os._exit(1)


@app.get("/hang")
async def hang():
    await asyncio.sleep(6)
