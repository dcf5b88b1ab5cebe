"""The generated app, with a route that runs the statements that it is given."""

import asyncio
import multiprocessing
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
from fastapi import Depends, FastAPI, Query, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import StreamingResponse
from shop.app import create_app
from shop.db import fetch, transaction
from sqlalchemy import text

app = create_app()


async def run(way, statements):
    if way == "fetch":
        return [await fetch(text(each), {"one": 1}) for each in statements]
    async with transaction() as session:
        return [await session.execute(text(each), {"one": 1}) for each in statements]


@app.get("/sql/{way}")
async def sql(
    way: str, sql: Annotated[list[str], Query()], patience: float | None = None, kill: bool = False
):
    if kill:
        with anyio.move_on_after(patience):  # which cancels every later `await` too
            await run(way, sql)
        return Response(status_code=202)
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await run(way, sql)
        return {}
    return Response(status_code=202)


async def get_session():
    async with transaction() as session:
        yield session


guarded = FastAPI()  # its middleware sends each reply on from another task
guarded.middleware("http")(lambda request, call_next: call_next(request))
guarded.add_middleware(GZipMiddleware, minimum_size=1)
app.mount("/guarded", guarded)


@app.get("/depending/{kind}")
@guarded.get("/depending/{kind}")
async def depending(kind: str, sql: str, session: Annotated[object, Depends(get_session)]):
    await session.execute(text(sql))
    if kind == "stream":
        return StreamingResponse(iter(["a", "b"]))
    return Response(status_code=204) if kind == "empty" else "a" * (10**6 if kind == "large" else 1)


@app.get("/echo/{number}")
async def echo(number: int):
    return list((await fetch(text("SELECT cast(:n AS int)"), {"n": number}))[0])


async def echo_all(numbers):
    assert [await echo(number) for number in numbers] == [[number] for number in numbers]


def echo_in_child(numbers=range(-100, 0)):
    asyncio.run(echo_all(numbers))


@app.get("/fork")
def fork():
    child = multiprocessing.get_context("fork").Process(target=echo_in_child)
    child.start()
    child.join()
    return [child.exitcode]


async def in_parallel():
    await echo(0)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.map(echo_in_child, [range(20)] * 3, 1)
    await echo_all(range(20))


@app.post("/together")
async def together(sql: Annotated[list[str], Query()]):
    await asyncio.gather(*(fetch(text(each)) for each in sql))


async def store(sql: str):
    await fetch(text(sql))


@app.get("/on-a-thread", dependencies=[Depends(store)])
def on_a_thread(until: str = "."):
    while not Path(until).exists():
        time.sleep(0.05)
