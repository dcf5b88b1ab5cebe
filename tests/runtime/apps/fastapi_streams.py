import asyncio

import common
import events
import sse_starlette
from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse
from starlette.background import BackgroundTask

from headroom_runtime.outbound import async_client, client

app = FastAPI()


async def play_async(steps):
    for step in steps:
        if isinstance(step, str):
            yield step
        else:
            await asyncio.sleep(step)


async def clean_up():
    await asyncio.sleep(4)
    common.append("after", "done")


@app.api_route("/sync", methods=["GET", "POST"])
@app.api_route("/async", methods=["GET", "POST"])
@app.api_route("/own-location", methods=["GET", "POST"])
@app.get("/answer")
async def stream(request: Request, before: float = 0, type: str = "text/event-stream"):
    await asyncio.sleep(before)
    query, player = request.query_params, events.play if request.url.path == "/sync" else play_async
    after = BackgroundTask(clean_up) if "after" in query else None
    return StreamingResponse(player(events.script(query)), media_type=type, background=after)


@app.get("/library")
async def library():
    return sse_starlette.EventSourceResponse(play_async([0.1, "event"]))


@app.get("/relay")
async def relay(url: str, before: bool = False):
    async def text():
        yield (await async_client().get(url)).text

    pieces = [await anext(text())] if before else text()
    return StreamingResponse(pieces, media_type="text/event-stream")


@app.get("/relay-sync")
def relay_sync(url: str):
    return StreamingResponse((client().get(url).text for _ in "x"), media_type="text/event-stream")


@app.get("/declared", response_class=EventSourceResponse)
async def declared(url: str):
    yield (await async_client().get(url)).text


@app.websocket("/ws")
async def echo(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        if text == "bye":
            return await socket.close()
        await asyncio.sleep(600) if text == "sleep" else await socket.send_text(text)


async def pass_on(request, call_next):
    return await call_next(request)


wrapped = FastAPI()
wrapped.middleware("http")(pass_on)
wrapped.include_router(app.router)
app.mount("/wrapped", wrapped)
