"""`headroom scenario`, and the file that it writes, leave alone what they did not make."""

import copy
import itertools

import pytest
from flask import Flask, abort, redirect, request

from headroom.commands.scenario.api.description import Operation
from headroom.commands.scenario.api.effects import Effect, effect, is_about_own_account
from tests.support.scenarios import headroom, load, served

READS, ADDS, CHANGES, DELETES = Effect


def query(name, **schema):
    return {"parameters": [{"in": "query", "name": name, "required": True, "schema": schema}]}


@pytest.mark.parametrize(
    ("request_line", "spec", "expected"),
    [
        ("GET /books/{id}/hardDelete", {}, DELETES),
        ("GET /books/{id}/harddelete", {}, DELETES),
        ("GET /books/DELETE_ALL", {}, DELETES),
        ("POST /books:batchDelete", {}, DELETES),
        ("GET /log-out", {}, DELETES),
        ("GET /b/{id}/x", {"operationId": "booksErase"}, DELETES),
        ("GET /b/{id}/x", {"description": "Removes the book."}, DELETES),
        ("GET /b/{id}", query("do", enum=["purge"]), DELETES),
        ("GET /b/{id}", query("delete", type="boolean"), DELETES),
        ("GET /orders/{id}/cancel", {}, CHANGES),
        ("GET /toggle/{id}", {}, CHANGES),
        ("GET /o/{id}", {"summary": "Cancels an order"}, CHANGES),
        ("POST /settings", {}, CHANGES),
        ("GET /cart/add/{id}", {}, ADDS),
        ("POST /books", {"operationId": "saveBook"}, ADDS),
        ("GET /books/deleted", {}, READS),
        ("GET /dropdowns/{delete_id}", {}, READS),
        ("GET /stops", {"summary": "Stops near a place", "description": "Set of stops"}, READS),
        ("GET /archive", {"summary": "Get Archive"}, READS),
    ],
)
def test_an_operations_effect_is_read_from_all_that_describes_it(request_line, spec, expected):
    assert effect(Operation(*request_line.split(), spec, ())) == expected


def test_a_write_is_to_the_senders_own_account_only_if_it_can_reach_no_other():
    own = ["/users/me", "/api/user", "/edit_profile", "/auth/change-password", "/account/delete"]
    others = ["/users", "/users/{id}/profile", "/edit_user", "/admin/account", "/edit_profiles"]

    assert [p for p in own + others if is_about_own_account(Operation("POST", p, {}))] == own


def body(**fields):
    schema = {"required": list(fields), "properties": fields}
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


TITLE, IDS = {"type": "string"}, {"type": "array", "items": {"type": "integer"}}
# Only "books" and "notes" answer a POST with the id of what it made.
KINDS = ("books", "notes", "queued", "jobs", "logged", "unlisted", "blind")


def paths():
    found = {}
    for kind in KINDS:
        found[f"/{kind}"] = {"post": body(title=TITLE), "get": {}}
        found[f"/{kind}/{{id}}"] = {"delete": {}, "put": body(title=TITLE), "get": {}}
    for path in (
        "/unlisted",
        "/blind",
        "/blind/{id}",
        "/queued/{id}",
        "/jobs/{id}",
        "/logged/{id}",
    ):
        del found[path]["get"]
    return found | {
        "/notes": {"post": body(id={"type": "integer", "example": 1}, title=TITLE)},
        "/books/{id}/hardDelete": {"get": {}},
        "/books/{id}/archive": {"get": {}},
        "/books/{id}/shortcut": {"get": {}},
        "/books/{id}/deleteWith": {"post": body(book_ids=IDS)},
        "/books:batchDelete": {"post": body(ids=IDS)},
        "/pulp": {"post": body(ids=IDS)},
        "/books/pulp": {"post": {}},
        "/books/bulk": {"post": body(action={"enum": ["delete"]})},
        "/queued/{id}/pulp": {"post": {}},
    }


@pytest.fixture
def library():
    app, jobs, numbers = Flask(__name__), itertools.count(1), itertools.count(1000)
    app.real = {kind: {n: {"id": n, "title": "Real"} for n in range(1, 500)} for kind in KINDS}
    app.tables = tables = copy.deepcopy(app.real)
    app.get("/openapi.json")(lambda: {"openapi": "3.1.0", "paths": paths()})

    @app.route("/<kind>", methods=["GET", "POST"])
    def collection(kind):
        if kind not in tables:
            return pulp("books", 1, kind)
        if request.method == "GET":
            return list(tables[kind].values())[:20]
        number = request.json.get("id") or next(numbers)
        tables[kind][number] = {"id": number, **request.json}
        job = next(jobs) % 400 + 21  # a real row has this id too
        return {
            "queued": ("", 202, {"Location": f"/jobs/{job}"}),
            "jobs": ("", 201, {"Location": f"/tasks/{job}"}),
            "logged": ({"id": job % 20 + 1}, 201),
            "unlisted": ({"id": job}, 201),
            "blind": {"id": job, "asked": request.json},
        }.get(kind, {"id": number})

    @app.route("/<kind>/<int:number>", methods=["GET", "PUT", "DELETE"])
    def item(kind, number):
        row = tables[kind].get(number) or abort(404)
        row.update(request.json if request.method == "PUT" else {})
        return tables[kind].pop(number) if request.method == "DELETE" else row

    @app.route("/<kind>/<int:number>/<verb>", methods=["GET", "POST"])
    @app.post("/books/<verb>", defaults={"kind": "books", "number": 1})
    def pulp(kind, number, verb):
        if verb == "shortcut":
            return redirect(f"/books/{number}/hardDelete")
        if verb == "archive":
            return tables[kind][number].update(archived=True) or ""
        return tables[kind].pop(1 if verb == "deleteWith" else number, None) or ""

    with served(app):
        yield app


def harmed(library):
    rows = ((kind, n, row) for kind, table in library.real.items() for n, row in table.items())
    return [(kind, n) for kind, n, row in rows if library.tables[kind].get(n) != row]


def test_without_writes_a_get_that_writes_is_not_sent(library, tmp_path):
    said = headroom(tmp_path, "scenario", library.url).stdout

    assert harmed(library) == []
    assert "GET /books/{id}/hardDelete: not sent without --writes" in said
    assert "  GET /books/{id}\n" in said


def test_with_writes_only_what_it_made_is_changed_or_deleted(library, tmp_path):
    said = headroom(tmp_path, "scenario", library.url, "--writes").stdout

    assert harmed(library) == []
    working = [line.strip() for line in said.splitlines() if ": " not in line]
    assert {line for line in working if line.startswith(("PUT", "DELETE"))} == {
        f"{method} /{kind}/{{id}}" for method in ("PUT", "DELETE") for kind in ("books", "notes")
    }
    assert {"GET /books/{id}/hardDelete", "GET /books/{id}/archive"} <= set(working)
    load = ["--rate=100", "--duration=2s", "--warmup=0s", "--p99=9s", "--max-errors=0%"]
    run = headroom(tmp_path, "check", library.url, "-f", "locustfile.py", *load, check=False)
    assert "0 of 200 requests failed" in run.stdout and "POST /queued answered 202" in run.stdout
    assert harmed(library) == []


@pytest.mark.parametrize("books", [["emma"], []], ids=["with a book", "with none"])
def test_a_link_to_another_route_is_not_taken_for_an_id(tmp_path, books):
    app, asked = Flask(__name__), set()
    paths = {path: {"get": {}} for path in ("/books", "/books/{slug}")} | {"/books/x": {"post": {}}}
    links = "".join(f'<a href="/books/{name}">a</a>' for name in [*books, "x", "purge-all"])
    app.get("/openapi.json", endpoint="paths")(lambda: {"openapi": "3.1.0", "paths": paths})
    app.get("/books", endpoint="books")(lambda: links)

    @app.get("/books/<slug>")
    def book(slug):
        asked.add(slug)
        return abort(404) if slug == "1" else slug

    with served(app):
        said = headroom(tmp_path, "scenario", app.url).stdout
        load(tmp_path, app.url, seconds=1)

    assert asked - {"1"} == set(books)
    assert ("  GET /books/{slug}\n" in said) == bool(books)
