"""The generated app with a slow query, and a probe for the textbook stack."""

from flask import request
from shop.app import create_app
from shop.db import transaction
from sqlalchemy import func, select

from .work import HELLO

app = create_app()


def slow() -> dict[str, str]:
    with transaction() as session:
        session.execute(select(func.pg_sleep(float(request.args["seconds"]))))
    return HELLO


app.get("/slow")(slow)
app.get("/healthz")(lambda: HELLO)
