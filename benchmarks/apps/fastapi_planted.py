"""The generated app, with a route for each planted fault."""

import asyncio
import time
import urllib.request
from collections.abc import Awaitable, Callable

import httpx2
from fastapi import BackgroundTasks, Request, Response
from shop.app import create_app
from shop.db import fetch, transaction

from headroom_runtime.outbound import async_client

from . import planted
from .planted import FIXED
from .planted_views import VIEWS, own_engine
from .work import HELLO

app = create_app()
client = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=30, trust_env=False)
two_places = httpx2.AsyncClient(
    limits=httpx2.Limits(max_connections=50 if FIXED else 2), trust_env=False
)
stock_lock, refreshers = asyncio.Lock(), list[asyncio.Task[None]]()


async def verify(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    if "X-Signed" in request.headers:
        planted.check_signature()
    return await call_next(request)


async def cpu(id: int) -> dict[str, str]:
    planted.render_invoice()
    return HELLO


def cpu_in_thread(id: int) -> dict[str, str]:
    planted.render_invoice()
    return HELLO


async def blocking(id: int) -> dict[str, str]:
    if FIXED:
        await asyncio.sleep(0.1)
    else:
        planted.call_legacy_driver()
    return HELLO


async def blocking_client(id: int) -> dict[str, str]:
    if FIXED:
        await charge(0.1)
    else:
        urllib.request.urlopen(f"{planted.DOWNSTREAM}/0.1").close()
    return HELLO


def threads(id: int) -> dict[str, str]:
    planted.export_report()
    return HELLO


async def charge(seconds: float) -> None:
    await client.get(f"{planted.DOWNSTREAM}/{seconds}")


async def held(id: int) -> dict[str, str]:
    async with transaction() as session:
        await session.execute(planted.REVIEWS, {"id": id})
        if not FIXED:
            await charge(0.5)
    if FIXED:
        await charge(0.5)
    return HELLO


async def rows(id: int) -> dict[str, str]:
    if FIXED:
        await fetch(planted.ALL_REVIEWS)
        return HELLO
    async with transaction() as session:
        for book in (await session.scalars(planted.BOOKS)).all():
            await session.execute(planted.REVIEWS, {"id": book})
    return HELLO


async def lone_rows(id: int) -> dict[str, str]:
    for (book,) in await fetch(planted.BOOKS):
        await fetch(planted.REVIEWS, {"id": book})
    return HELLO


async def search(id: int) -> dict[str, str]:
    async with transaction() as session:
        await session.execute(planted.SEARCH, {"note": str(id)})
    return HELLO


async def locked(id: int) -> dict[str, str]:
    async with transaction() as session:
        await session.execute(planted.LOCK)
        await asyncio.sleep(0 if FIXED else 0.1)
    await asyncio.sleep(0.1 if FIXED else 0)
    return HELLO


async def downstream(id: int) -> dict[str, str]:
    await charge(0 if FIXED else 0.5)
    return HELLO


async def nap(id: int) -> dict[str, str]:
    await asyncio.sleep(0.4)
    return HELLO


async def raises(id: int) -> dict[str, str]:
    if id % 2:
        planted.parse_coupon()
    return HELLO


async def stock(id: int) -> dict[str, str]:
    await asyncio.sleep(0.06 if FIXED else 0)
    async with stock_lock:
        await asyncio.sleep(0 if FIXED else 0.06)
    return HELLO


async def small_async_client(id: int) -> dict[str, str]:
    await two_places.get(f"{planted.DOWNSTREAM}/0.1")
    return HELLO


async def async_relay(id: int) -> dict[str, str]:
    url = f"{planted.DOWNSTREAM}/body/{0 if FIXED else 0.5}"
    async with async_client().stream("GET", url) as reply:
        async for _ in reply.aiter_lines():
            pass
    return HELLO


def scan_file() -> None:
    time.sleep(0.4)


async def handed_off(id: int) -> dict[str, str]:
    await (asyncio.sleep(0.4) if FIXED else asyncio.to_thread(scan_file))
    return HELLO


def resize_image() -> None:
    time.sleep(0.1 if FIXED else 2)


async def upload(id: int, tasks: BackgroundTasks) -> Response:
    tasks.add_task(resize_image)
    return Response(status_code=202)


async def catalogue(id: int) -> Response:
    return Response(planted.CATALOGUE, media_type="application/json")


async def refresh_rates() -> None:
    while True:
        await asyncio.sleep(0.6)
        if FIXED:
            await asyncio.to_thread(planted.call_legacy_driver, 0.4)
        else:
            planted.call_legacy_driver(0.4)


async def rates(id: int) -> dict[str, str]:
    if not refreshers:
        refreshers.append(asyncio.create_task(refresh_rates()))
    return HELLO


async def legacy_report(id: int) -> dict[str, str]:
    if FIXED:
        await fetch(planted.NAP)
    else:
        with own_engine().connect() as connection:
            connection.execute(planted.NAP)
    return HELLO


app.middleware("http")(verify)
for handler in (
    *(cpu, cpu_in_thread, blocking, blocking_client, threads),
    *(held, rows, lone_rows, search, locked, downstream, nap, raises),
    *(stock, small_async_client, async_relay, handed_off, upload, catalogue, rates, legacy_report),
    *VIEWS,
):
    app.get(f"/{handler.__name__}/{{id}}")(handler)
