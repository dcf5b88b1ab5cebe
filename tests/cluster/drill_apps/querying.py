"""The FastAPI service, with a route that asks the database and then spends 20 ms of CPU."""

import time

from shop.app import create_app
from shop.db import transaction
from sqlalchemy import text

app = create_app()


@app.get("/report")
async def report():
    async with transaction() as session:
        await session.execute(text("select 1"))
    until = time.thread_time() + 0.02
    while time.thread_time() < until:
        pass
    return {}
