"""The generated app with a slow query, and a probe for the textbook stack."""

from shop.app import create_app
from shop.db import transaction
from sqlalchemy import func, select

from .work import HELLO

app = create_app()


async def slow(seconds: float) -> dict[str, str]:
    async with transaction() as session:
        await session.execute(select(func.pg_sleep(seconds)))
    return HELLO


app.get("/slow")(slow)
app.get("/healthz")(lambda: HELLO)
