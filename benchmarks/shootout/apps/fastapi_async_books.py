"""The database routes on FastAPI with `async def` and asyncpg."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from benchmarks.apps.fastapi_app import hello
from benchmarks.apps.work import HELLO

from . import books
from .with_asyncpg import connect, fetch


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    await connect()
    yield


app = FastAPI(lifespan=lifespan)


@app.get("/books/{book_id}")
async def read(book_id: int) -> books.Json:
    return books.book(await fetch(books.READ, book_id))


@app.get("/books")
async def page(after: int) -> books.Json:
    return books.page(await fetch(books.LIST, after))


@app.post("/books", status_code=201)
async def create(new: dict[str, str]) -> books.Json:
    return books.book(await fetch(books.CREATE, new["title"], new["author"]))


@app.get("/slow")
async def slow(seconds: float) -> books.Json:
    await fetch(books.SLEEP, seconds)
    return HELLO


app.get("/healthz")(hello)
