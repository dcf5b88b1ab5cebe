"""The generated app, with a route for each planted fault."""

import time

import gevent
import httpx2
from flask import Response, request
from shop.app import create_app
from shop.db import fetch, transaction

from . import planted
from .planted import FIXED
from .planted_views import VIEWS
from .work import HELLO

app = create_app()
client = httpx2.Client(limits=httpx2.Limits(max_connections=None), timeout=30, trust_env=False)
refreshers: list[gevent.Greenlet] = []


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
        if not FIXED:
            charge(0.5)
    if FIXED:
        charge(0.5)
    return HELLO


def rows(id: int) -> dict[str, str]:
    if FIXED:
        fetch(planted.ALL_REVIEWS)
        return HELLO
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
        session.execute(planted.SEARCH, {"note": str(id)})
    return HELLO


def locked(id: int) -> dict[str, str]:
    with transaction() as session:
        session.execute(planted.LOCK)
        time.sleep(0 if FIXED else 0.1)
    time.sleep(0.1 if FIXED else 0)
    return HELLO


def downstream(id: int) -> dict[str, str]:
    charge(0 if FIXED else 0.5)
    return HELLO


def nap(id: int) -> dict[str, str]:
    time.sleep(0.4)
    return HELLO


def raises(id: int) -> dict[str, str]:
    if id % 2:
        planted.parse_coupon()
    return HELLO


def resize_image() -> None:
    time.sleep(0.1 if FIXED else 60)


def upload(id: int) -> tuple[str, int]:
    gevent.spawn(resize_image)
    return "", 202


def catalogue(id: int) -> Response:
    return Response(planted.CATALOGUE, mimetype="application/json")


def refresh_rates() -> None:
    while True:
        time.sleep(0.6)
        if FIXED:
            gevent.get_hub().threadpool.apply(planted.call_legacy_driver, [0.4])
        else:
            planted.call_legacy_driver(0.4)


def rates(id: int) -> dict[str, str]:
    if not refreshers:
        refreshers.append(gevent.spawn(refresh_rates))
    return HELLO


app.before_request(verify)
for handler in (
    *(cpu, blocking, held, rows, lone_rows, search, locked, downstream, nap, raises),
    *(upload, catalogue, rates, *VIEWS),
):
    app.get(f"/{handler.__name__}/<int:id>")(handler)
