"""The database routes on FastAPI with `def` and psycopg2."""

from fastapi import FastAPI

from benchmarks.apps.work import HELLO

from . import books
from .fastapi_def import hello
from .with_psycopg2 import fetch

app = FastAPI()


@app.get("/books/{book_id}")
def read(book_id: int) -> books.Json:
    return books.book(fetch(books.READ, book_id))


@app.get("/books")
def page(after: int) -> books.Json:
    return books.page(fetch(books.LIST, after))


@app.post("/books", status_code=201)
def create(new: dict[str, str]) -> books.Json:
    return books.book(fetch(books.CREATE, new["title"], new["author"]))


@app.get("/slow")
def slow(seconds: float) -> books.Json:
    fetch(books.SLEEP, seconds)
    return HELLO


app.get("/healthz")(hello)
