"""An example resource: books and their reviews. docs/database.md says how to remove it."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from sqlalchemy.ext.asyncio import AsyncSession

from .. import queries
from ..db import fetch, transaction
from ..models import Book, Review
from ..schemas import (
    LARGEST_ID,
    BookReply,
    NewBook,
    NewReview,
    Page,
    Paging,
    Problem,
    ReviewReply,
)

routes = APIRouter(
    prefix="/books", responses={code: {"model": Problem} for code in (404, 422, 503)}
)


async def fetch_book(book_id: int) -> object:
    if book_id <= LARGEST_ID and (rows := await fetch(queries.BOOK, {"book_id": book_id})):
        return rows[0]
    raise HTTPException(404, "No such book")


async def find_book(session: AsyncSession, book_id: int, hold: bool = False) -> Book:
    query = queries.HELD_BOOK if hold else queries.BOOK
    if book_id <= LARGEST_ID and (book := await session.scalar(query, {"book_id": book_id})):
        return book
    raise HTTPException(404, "No such book")


@routes.post("", status_code=201)
async def create_book(new: NewBook, reply: Response) -> BookReply:
    fields = new.model_dump()
    (book,) = await fetch(queries.ADD_BOOK, fields)
    reply.headers["Location"] = f"/books/{book.id}"
    return BookReply(id=book.id, review_count=0, **fields)


@routes.get("")
async def list_books(paging: Annotated[Paging, Query()]) -> Page[BookReply]:
    books = await fetch(queries.BOOKS, paging.model_dump())
    return Page[BookReply].of(books, paging)


@routes.get("/{book_id:int}")
async def read_book(book_id: int) -> BookReply:
    return BookReply.model_validate(await fetch_book(book_id))


@routes.put("/{book_id:int}")
async def update_book(book_id: int, new: NewBook) -> BookReply:
    async with transaction() as session:
        book = await find_book(session, book_id, hold=True)
        book.title, book.author = new.title, new.author
    return BookReply.model_validate(book)


@routes.delete("/{book_id:int}", status_code=204)
async def delete_book(book_id: int) -> None:
    if book_id > LARGEST_ID or not await fetch(queries.DELETE_BOOK, {"book_id": book_id}):
        raise HTTPException(404, "No such book")


@routes.post("/{book_id:int}/reviews", status_code=201)
async def create_review(book_id: int, new: NewReview) -> ReviewReply:
    async with transaction() as session:
        await find_book(session, book_id, hold=True)
        session.add(review := Review(book_id=book_id, **new.model_dump()))
    return ReviewReply.model_validate(review)


@routes.get("/{book_id:int}/reviews")
async def list_reviews(book_id: int, paging: Annotated[Paging, Query()]) -> Page[ReviewReply]:
    await fetch_book(book_id)
    reviews = await fetch(queries.REVIEWS, {"book_id": book_id, **paging.model_dump()})
    return Page[ReviewReply].of(reviews, paging)
