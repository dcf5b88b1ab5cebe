import asyncio
import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import common
import release
from fastapi import APIRouter, Depends, FastAPI, Request, Response, WebSocket
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, RedirectResponse, StreamingResponse
from prometheus_client import Counter
from starlette.background import BackgroundTask


@asynccontextmanager
async def lifespan(_app):
    getattr(release, "on_startup", lambda: None)()
    yield
    common.append("shutdowns", os.getpid())


app = FastAPI(lifespan=lifespan)
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"]
SALES = Counter("sales", "A metric of the app's own")


@app.api_route("/work", methods=["GET", "POST"])
async def work(request: Request, block: float = 0, wait: float = 0):
    if request.method == "POST":
        common.append("posts", f"{(await request.body()).decode()} {os.getpid()}")
    if block:
        common.hog_the_loop(block)
    if wait:
        await asyncio.sleep(wait)
    return common.identity()


@app.api_route("/threaded", methods=["GET", "POST"], dependencies=[Depends(common.identity)])
def threaded(wait: float) -> dict[str, int]:
    common.append("threaded", wait)
    time.sleep(wait)
    return common.identity()


@app.get("/until-shutdown")
async def until_shutdown():
    """As sse-starlette does, it finds the server through SIGTERM's handler."""
    server = signal.getsignal(signal.SIGTERM).__self__

    async def events():
        while not server.should_exit:
            yield "tick\n"
            await asyncio.sleep(0.05)
        yield "goodbye\n"

    return StreamingResponse(events())


@app.post("/partly-threaded")
async def partly_threaded():
    await run_in_threadpool(common.identity)


TWO_THREADS, FORGOTTEN = ThreadPoolExecutor(2), []


@app.get("/executor/{how}")
async def in_an_executor(how: str, wait: float = 0):
    def job():
        time.sleep(wait)
        common.append("jobs", how)

    loop = asyncio.get_running_loop()
    match how:
        case "to_thread":
            await asyncio.to_thread(job)
        case "own":
            await loop.run_in_executor(TWO_THREADS, job)
        case "wait_for":
            await asyncio.wait_for(asyncio.to_thread(job), 60)
        case "gather":
            await asyncio.gather(asyncio.to_thread(job), asyncio.to_thread(job))
        case "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(asyncio.to_thread(job))
        case "forgotten":
            loop.run_in_executor(TWO_THREADS, job)
            FORGOTTEN.append(asyncio.create_task(asyncio.to_thread(job)))
            FORGOTTEN.append(asyncio.create_task(run_in_threadpool(job)))
            await asyncio.sleep(2)  # so it is still running when those are overdue
        case "temporary":
            with ThreadPoolExecutor(2) as executor:
                jobs = [loop.run_in_executor(executor, job) for _ in range(5)]
            await asyncio.gather(*jobs)


@app.get("/sync-stream")
def sync_stream(gap: float, count: int):
    def events():
        for index in range(count):
            yield f"data: {index}\n\n"
            time.sleep(gap)

    return StreamingResponse(events(), media_type="text/event-stream")


@app.api_route("/echo/{rest:path}", methods=METHODS)
async def echo(request: Request, rest: str):
    return {
        "method": request.method,
        "rest": rest,
        "query": request.scope["query_string"].decode("latin-1"),
        "headers": sorted(map(list, request.headers.items())),
        "client": request.client.host,
        "url": str(request.url),
        "server": list(request.scope["server"]),
        **common.describe(await request.body()),
    }


@app.get("/status/{code}")
async def status(code: int, pad: int = 0):
    reply = Response(b"" if code in (204, 304) else b"\x00\xff body", code)
    for name, value in [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Accent", "caf\xe9")]:
        reply.headers.append(name, value)
    reply.headers["X-Frame-Options"] = "DENY"
    if code == 529:  # as when it passes on another service's reply
        reply.headers["X-Request-Refused"] = "queue"
    reply.headers["X-Padding"] = "p" * pad
    return reply


@app.api_route("/stream", methods=["GET", "HEAD"])
async def stream(gap: float = 0, count: int = 0):
    async def events():
        for index in range(count) if count else itertools.count():
            yield f"data: {index}\n\n"
            await asyncio.sleep(gap)

    return StreamingResponse(events(), media_type="text/event-stream")


@app.get("/broken-stream")
async def broken_stream():
    async def events():
        yield "first"
        await asyncio.sleep(0.1)
        raise RuntimeError("mid-stream")

    return StreamingResponse(events())


@app.get("/too-short")
async def too_short():
    return Response("bo", headers={"Content-Length": "4"})


@app.get("/download")
async def download(mb: int):
    async def chunks():
        for _ in range(mb * 16):
            yield b"x" * 2**16

    headers = {"Content-Length": str(mb * 2**20)}
    return StreamingResponse(chunks(), headers=headers, media_type="text/plain")


@app.post("/upload")
async def upload(request: Request):
    return {"size": sum([len(chunk) async for chunk in request.stream()])}


@app.post("/then")
async def then(wait: float):
    return Response("ok", background=BackgroundTask(asyncio.sleep, wait))


@app.post("/unread")
async def unread():
    return Response("no", 401)


@app.get("/file")
async def file():
    return FileResponse(common.__file__, media_type="text/plain")


@app.get("/folder/")
async def folder():
    return RedirectResponse("/elsewhere")


@app.get("/log")
def log(text: str):
    common.log.warning("saw %s", text, extra={"order": 7})
    return {"setting": os.environ.get("FLAVOUR")}


@app.get("/noise")
async def noise(size: int):
    common.make_noise(size)
    return {}


@app.api_route("/crash", methods=["GET", "POST"])
async def crash():
    raise OSError("a crash in the handler")


@app.websocket("/ws")
async def websocket(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(f"{socket.url.scheme} {socket.client.host} {text}")


@app.websocket("/ws-crash")
async def websocket_crash(socket: WebSocket):
    raise OSError("a crash before the handshake")


items = APIRouter()


@items.get("/items/{id}")
async def item(id: str):
    SALES.inc()
    return {"id": id}


app.include_router(items, prefix="/v1")


async def bare(scope, receive, send):
    if scope["type"] == "http":
        raise OSError("a crash outside any framework")


async def odd(scope, receive, send):
    """Replies that no framework would make. The path says which."""
    if scope["type"] != "http":
        return
    kind, headers, body = scope["path"][1:], [(b"content-length", b"4")], b"body"
    if kind == "silent":
        return
    if kind == "exit":
        raise SystemExit(3)
    headers += {
        "split-value": [(b"x-a", b"1\r\nx-forged: 2")],
        "split-name": [(b"x-a: 1\r\nx-forged", b"2")],
        "mutable": [[b"X-A", bytearray(b"1")]],
        "close": [(b"Connection", b"close")],
        "negative": [(b"content-length", b"-1")],
        "text": [(b"content-length", b"70000")],
    }.get(kind, [])
    wrong = {"short": b"bo", "long": b"bodyHTTP/1.1 418 \r\n\r\n", "text": "x" * 70000}
    body = wrong.get(kind, body)
    headers = headers[1:] if kind in ("negative", "text") else headers
    await send({"type": "http.response.start", "status": 200, "headers": iter(headers)})
    if kind == "crash-after-start":
        raise OSError("a crash before the body")
    await send({"type": "http.response.body", "body": body, "more_body": kind == "late-end"})
    if kind == "late-end":
        await asyncio.sleep(0.3)
        await send({"type": "http.response.body", "body": None})  # as some apps write it
