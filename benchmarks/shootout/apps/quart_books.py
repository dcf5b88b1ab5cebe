"""The database routes on Quart with asyncpg."""

# The framework is not in this environment, so its types are unknown.
# mypy: allow-untyped-decorators

from quart import request

from benchmarks.apps.work import HELLO

from . import books
from .quart_app import app
from .with_asyncpg import connect, fetch

app.before_serving(connect)


@app.get("/books/<int:book_id>")
async def read(book_id: int) -> books.Json:
    return books.book(await fetch(books.READ, book_id))


@app.get("/books")
async def page() -> books.Json:
    return books.page(await fetch(books.LIST, int(request.args["after"])))


@app.post("/books")
async def create() -> tuple[books.Json, int]:
    new = await request.get_json()
    return books.book(await fetch(books.CREATE, new["title"], new["author"])), 201


@app.get("/slow")
async def slow() -> books.Json:
    await fetch(books.SLEEP, float(request.args["seconds"]))
    return HELLO
