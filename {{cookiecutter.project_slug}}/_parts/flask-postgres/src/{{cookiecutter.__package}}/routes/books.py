"""An example resource: books and their reviews. docs/database.md says how to remove it."""

from flask import Blueprint
from sqlalchemy.orm import Session
from werkzeug.exceptions import NotFound

from .. import queries
from ..db import transaction
from ..inputs import read_body, read_query
from ..models import Book, Review
from ..openapi import describe
from ..schemas import LARGEST_ID, BookReply, NewBook, NewReview, Page, Paging, ReviewReply

routes = Blueprint("books", __name__, url_prefix="/books")


def find_book(session: Session, book_id: int, hold: bool = False) -> Book:
    query = queries.HELD_BOOK if hold else queries.BOOK
    if book_id <= LARGEST_ID and (book := session.scalar(query, {"book_id": book_id})):
        return book
    raise NotFound("No such book")


@routes.post("")
@describe(BookReply, 201, body=NewBook)
def create_book() -> tuple[BookReply, int, dict[str, str]]:
    fields = read_body(NewBook).model_dump()
    with transaction() as session:
        session.add(book := Book(**fields))
    return BookReply(id=book.id, review_count=0, **fields), 201, {"Location": f"/books/{book.id}"}


@routes.get("")
@describe(Page[BookReply], query=Paging)
def list_books() -> Page[BookReply]:
    paging = read_query(Paging)
    with transaction() as session:
        books = session.scalars(queries.BOOKS, paging.model_dump()).all()
    return Page[BookReply].of(books, paging)


@routes.get("/<int:book_id>")
@describe(BookReply)
def read_book(book_id: int) -> BookReply:
    with transaction() as session:
        book = find_book(session, book_id)
    return BookReply.model_validate(book)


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
    with transaction() as session:
        find_book(session, book_id)
        session.execute(queries.DELETE_BOOK, {"book_id": book_id})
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
    values = {"book_id": book_id, **paging.model_dump()}
    with transaction() as session:
        find_book(session, book_id)
        reviews = session.scalars(queries.REVIEWS, values).all()
    return Page[ReviewReply].of(reviews, paging)
