"""An example resource: books and their reviews. docs/database.md says how to remove it."""

from flask import Blueprint
from sqlalchemy.orm import Session
from werkzeug.exceptions import NotFound

from .. import queries
from ..db import fetch, transaction
from ..inputs import read_body, read_query
from ..models import Book, Review
from ..openapi import describe
from ..schemas import LARGEST_ID, BookReply, NewBook, NewReview, Page, Paging, ReviewReply

routes = Blueprint("books", __name__, url_prefix="/books")


def fetch_book(book_id: int) -> object:
    if book_id <= LARGEST_ID and (rows := fetch(queries.BOOK, {"book_id": book_id})):
        return rows[0]
    raise NotFound("No such book")


def find_book(session: Session, book_id: int, hold: bool = False) -> Book:
    query = queries.HELD_BOOK if hold else queries.BOOK
    if book_id <= LARGEST_ID and (book := session.scalar(query, {"book_id": book_id})):
        return book
    raise NotFound("No such book")


@routes.post("")
@describe(BookReply, 201, body=NewBook)
def create_book() -> tuple[BookReply, int, dict[str, str]]:
    fields = read_body(NewBook).model_dump()
    (book,) = fetch(queries.ADD_BOOK, fields)
    return BookReply(id=book.id, review_count=0, **fields), 201, {"Location": f"/books/{book.id}"}


@routes.get("")
@describe(Page[BookReply], query=Paging)
def list_books() -> Page[BookReply]:
    paging = read_query(Paging)
    books = fetch(queries.BOOKS, paging.model_dump())
    return Page[BookReply].of(books, paging)


@routes.get("/<int:book_id>")
@describe(BookReply)
def read_book(book_id: int) -> BookReply:
    return BookReply.model_validate(fetch_book(book_id))


@routes.put("/<int:book_id>")
@describe(BookReply, body=NewBook)
def update_book(book_id: int) -> BookReply:
    new = read_body(NewBook)
    with transaction() as session:
        book = find_book(session, book_id, hold=True)
        book.title, book.author = new.title, new.author
    return BookReply.model_validate(book)


@routes.delete("/<int:book_id>")
@describe(None, 204)
def delete_book(book_id: int) -> tuple[str, int]:
    if book_id > LARGEST_ID or not fetch(queries.DELETE_BOOK, {"book_id": book_id}):
        raise NotFound("No such book")
    return "", 204


@routes.post("/<int:book_id>/reviews")
@describe(ReviewReply, 201, body=NewReview)
def create_review(book_id: int) -> tuple[ReviewReply, int]:
    new = read_body(NewReview)
    with transaction() as session:
        find_book(session, book_id, hold=True)
        session.add(review := Review(book_id=book_id, **new.model_dump()))
    return ReviewReply.model_validate(review), 201


@routes.get("/<int:book_id>/reviews")
@describe(Page[ReviewReply], query=Paging)
def list_reviews(book_id: int) -> Page[ReviewReply]:
    paging = read_query(Paging)
    fetch_book(book_id)
    reviews = fetch(queries.REVIEWS, {"book_id": book_id, **paging.model_dump()})
    return Page[ReviewReply].of(reviews, paging)
