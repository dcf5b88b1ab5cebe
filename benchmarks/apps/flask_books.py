"""The generated app with slow, quick and failing queries, and a probe for the textbook stack."""

from flask import request
from shop.app import create_app
from shop.db import transaction
from sqlalchemy import func, select, text
from sqlalchemy.exc import IntegrityError

from .work import DUPLICATE, HELLO

app = create_app()


def slow() -> dict[str, str]:
    with transaction() as session:
        session.execute(select(func.pg_sleep(float(request.args["seconds"]))))
    return HELLO


def quick() -> dict[str, str]:
    with transaction() as session:
        session.execute(select(1))
    return HELLO


def duplicate() -> tuple[dict[str, str], int]:
    document = request.get_json()
    try:
        with transaction() as session:
            session.execute(text(DUPLICATE), {"title": document["lines"][0]})
    except IntegrityError:
        return HELLO, 409
    return HELLO, 201


app.get("/slow")(slow)
app.get("/quick")(quick)
app.post("/duplicate")(duplicate)
app.get("/healthz")(lambda: HELLO)
