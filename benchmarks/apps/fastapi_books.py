"""The generated app with slow, quick and failing queries, and a probe for the textbook stack."""

from typing import Any

from fastapi import Response
from shop.app import create_app
from shop.db import transaction
from sqlalchemy import func, select, text
from sqlalchemy.exc import IntegrityError

from .work import DUPLICATE, HELLO

app = create_app()


async def slow(seconds: float) -> dict[str, str]:
    async with transaction() as session:
        await session.execute(select(func.pg_sleep(seconds)))
    return HELLO


async def quick() -> dict[str, str]:
    async with transaction() as session:
        await session.execute(select(1))
    return HELLO


async def duplicate(document: dict[str, Any]) -> Response:
    try:
        async with transaction() as session:
            await session.execute(text(DUPLICATE), {"title": document["lines"][0]})
    except IntegrityError:
        return Response(status_code=409)
    return Response(status_code=201)


app.get("/slow")(slow)
app.get("/quick")(quick)
app.post("/duplicate")(duplicate)
app.get("/healthz")(lambda: HELLO)
