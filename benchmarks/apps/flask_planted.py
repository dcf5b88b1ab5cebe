"""The generated app, with a route for each planted fault."""

import time

import httpx2
from flask import request
from shop.app import create_app
from shop.db import fetch, transaction

from . import planted
from .work import HELLO

app = create_app()
client = httpx2.Client(limits=httpx2.Limits(max_connections=None), timeout=30, trust_env=False)


def verify() -> None:
    if "X-Signed" in request.headers:
        planted.check_signature()


def cpu(id: int) -> dict[str, str]:
    planted.render_invoice()
    return HELLO


def blocking(id: int) -> dict[str, str]:
    planted.call_legacy_driver()
    return HELLO


def charge(seconds: float) -> None:
    client.get(f"{planted.DOWNSTREAM}/{seconds}")


def held(id: int) -> dict[str, str]:
    with transaction() as session:
        session.execute(planted.REVIEWS, {"id": id})
        charge(0.5)
    return HELLO


def rows(id: int) -> dict[str, str]:
    with transaction() as session:
        for book in session.scalars(planted.BOOKS).all():
            session.execute(planted.REVIEWS, {"id": book})
    return HELLO


def lone_rows(id: int) -> dict[str, str]:
    for (book,) in fetch(planted.BOOKS):
        fetch(planted.REVIEWS, {"id": book})
    return HELLO


def search(id: int) -> dict[str, str]:
    with transaction() as session:
        session.execute(planted.UNINDEXED, {"note": str(id)})
    return HELLO


def locked(id: int) -> dict[str, str]:
    with transaction() as session:
        session.execute(planted.LOCK)
        time.sleep(0.1)
    return HELLO


def downstream(id: int) -> dict[str, str]:
    charge(0.5)
    return HELLO


def nap(id: int) -> dict[str, str]:
    time.sleep(0.4)
    return HELLO


def raises(id: int) -> dict[str, str]:
    if id % 2:
        planted.parse_coupon()
    return HELLO


app.before_request(verify)
for handler in (cpu, blocking, held, rows, lone_rows, search, locked, downstream, nap, raises):
    app.get(f"/{handler.__name__}/<int:id>")(handler)
