"""The FastAPI service, with a route that holds the lock on one row for 40 ms."""

from shop.app import create_app
from shop.db import transaction
from sqlalchemy import text

app = create_app()


@app.get("/count")
async def count():
    async with transaction() as session:
        await session.execute(text("update counter set n = n + 1"))
        await session.execute(text("select pg_sleep(0.04)"))
    return {}
