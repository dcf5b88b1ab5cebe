"""The database routes on Sanic with asyncpg."""

# The framework is not in this environment, so its types are unknown.
# mypy: allow-untyped-decorators

from sanic import HTTPResponse, Request, json

from benchmarks.apps.work import HELLO

from . import books
from .sanic_app import app
from .with_asyncpg import connect, fetch

app.before_server_start(connect)


@app.get("/books/<book_id:int>")
async def read(_: Request, book_id: int) -> HTTPResponse:
    return json(books.book(await fetch(books.READ, book_id)))


@app.get("/books")
async def page(request: Request) -> HTTPResponse:
    return json(books.page(await fetch(books.LIST, int(request.args.get("after")))))


@app.post("/books")
async def create(request: Request) -> HTTPResponse:
    new = request.json
    return json(books.book(await fetch(books.CREATE, new["title"], new["author"])), 201)


@app.get("/slow")
async def slow(request: Request) -> HTTPResponse:
    await fetch(books.SLEEP, float(request.args.get("seconds")))
    return json(HELLO)
