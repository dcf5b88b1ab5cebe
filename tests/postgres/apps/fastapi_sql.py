"""The generated app, with a route that runs the statements that it is given."""

import asyncio
from contextlib import suppress
from typing import Annotated

import anyio
from fastapi import Query, Response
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
