"""What a locustfile from `headroom scenario` imports."""

import csv
import io
import json
import time

import pytest
from flask import Flask, abort, request

from headroom.commands.scenario.api.client import Client
from headroom.helpers.bodies import upload
from headroom.helpers.ids import numbered, paged
from headroom.helpers.sessions import Account, Pool
from headroom.options import config
from tests.loadtest.apis import club
from tests.support.scenarios import served


def client_of(app):
    return Client(config.load({"url": app.url}))


def test_a_form_whose_session_has_ended_is_sent_again_with_the_next_ones_token():
    def log_in(session):
        fields = {"email": session.account.email, "password": session.account.password}
        session.form(session.post("/signin", data=session.form(session.get("/signin")) | fields))

    with served(club.create("form")) as app:
        pool = Pool(1, log_in, Account("ann", "ann@example.org", club.PASSWORD))
        user = pool.take(client_of(app))
        note = user.post("/notes", json={"title": "a"}).json()["id"]
        fields = user.form(user.get("/home"), "/home")
        time.sleep(1.1)
        app.state.tokens.clear()

        assert fields and user.delete(f"/notes/{note}", data=fields).status_code == 200
        assert app.state.requests["POST /signin"] == 2


@pytest.mark.parametrize("kind", ["txt", "png", "csv", "json", "pdf"])
def test_each_upload_is_new_and_about_as_large_as_was_asked(kind):
    first, second = (upload(kind, 50_000) for _ in range(2))

    assert first.name != second.name and first.content != second.content
    assert len(first.content) == pytest.approx(50_000, rel=0.1)
    if kind == "json":
        assert json.loads(first.content)["lines"]
    if kind == "csv":
        assert set(map(len, csv.reader(io.StringIO(first.content.decode())))) == {2}


def serving(ids):
    app = Flask(__name__)
    app.get("/items/<int:n>", endpoint="one")(lambda n: {} if n in ids else abort(404))

    @app.get("/items")
    def page():
        given = {name: int(value) for name, value in request.args.items()}
        start = given.get("offset", given.get("cursor", (given.get("page", 1) - 1) * 10))
        start = ids.index(given["after"]) + 1 if "after" in given else start
        return {"ids": ids[start : start + 10], "meta": {"next": f"/items?cursor={start + 10}"}}

    return served(app)


@pytest.mark.parametrize("way", ["offset", "page", "after", "cursor"])
def test_every_page_is_read_in_each_way_of_paging(way):
    ids = list(range(7, 700, 3))
    with serving(ids) as app:
        client = client_of(app)
        found = paged(client, "/items", lambda page: page.json()["ids"], 60, **{way: way})

    assert sorted(found) == ids


@pytest.mark.parametrize(
    ("ids", "fewest"),
    [(range(40, 90_000), 89_960), ([n for n in range(1, 9000) if n % 7], 200)],
    ids=["whole", "with gaps"],
)
def test_numbers_are_found_round_the_known_ones_and_none_is_missing(ids, fewest):
    with serving(ids) as app:
        found = numbered(client_of(app), "/items/{}", [50, 51], 60)

    assert set(found) <= set(ids) and len(found) >= fewest and max(found) > max(ids) * 0.9
