"""The generated app, with a route for each planted fault."""

import asyncio
import urllib.request
from collections.abc import Awaitable, Callable

import httpx2
from fastapi import Request, Response
from shop.app import create_app
from shop.db import fetch, transaction

from . import planted
from .work import HELLO

app = create_app()
client = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=30, trust_env=False)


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
    planted.call_legacy_driver()
    return HELLO


async def blocking_client(id: int) -> dict[str, str]:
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
        await charge(0.5)
    return HELLO


async def rows(id: int) -> dict[str, str]:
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
        await session.execute(planted.UNINDEXED, {"note": str(id)})
    return HELLO


async def locked(id: int) -> dict[str, str]:
    async with transaction() as session:
        await session.execute(planted.LOCK)
        await asyncio.sleep(0.1)
    return HELLO


async def downstream(id: int) -> dict[str, str]:
    await charge(0.5)
    return HELLO


async def nap(id: int) -> dict[str, str]:
    await asyncio.sleep(0.4)
    return HELLO


async def raises(id: int) -> dict[str, str]:
    if id % 2:
        planted.parse_coupon()
    return HELLO


app.middleware("http")(verify)
for handler in (
    *(cpu, cpu_in_thread, blocking, blocking_client, threads),
    *(held, rows, lone_rows, search, locked, downstream, nap, raises),
):
    app.get(f"/{handler.__name__}/{{id}}")(handler)
