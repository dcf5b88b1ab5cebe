"""The database routes on Flask with psycopg2."""

from flask import request

from benchmarks.apps.flask_app import app
from benchmarks.apps.work import HELLO

from . import books
from .with_psycopg2 import fetch


@app.get("/books/<int:book_id>")
def read(book_id: int) -> books.Json:
    return books.book(fetch(books.READ, book_id))


@app.get("/books")
def page() -> books.Json:
    return books.page(fetch(books.LIST, int(request.args["after"])))


@app.post("/books")
def create() -> tuple[books.Json, int]:
    new = request.get_json()
    return books.book(fetch(books.CREATE, new["title"], new["author"])), 201


@app.get("/slow")
def slow() -> books.Json:
    fetch(books.SLEEP, float(request.args["seconds"]))
    return HELLO
