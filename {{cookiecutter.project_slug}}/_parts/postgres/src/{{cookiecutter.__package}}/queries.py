"""The statements behind the books API."""

from sqlalchemy import ColumnElement, Executable, Select, delete, false, select

from .models import Book, Review
from .schemas import LARGEST_ID, Paging


def _is_book(book_id: int) -> ColumnElement[bool]:
    return Book.id == book_id if book_id <= LARGEST_ID else false()


def book(book_id: int, hold: bool) -> Select[Book]:
    """With `hold`, nobody can delete it until the transaction ends."""
    query = select(Book).where(_is_book(book_id))
    return query.with_for_update(read=True, key_share=True) if hold else query


def delete_book(book_id: int) -> Executable:
    return delete(Book).where(_is_book(book_id)).returning(Book.id)


def books(paging: Paging) -> Select[Book]:
    """Paged by key: unlike with OFFSET, a late page is as quick as the first."""
    return select(Book).where(Book.id > paging.after).order_by(Book.id).limit(paging.limit + 1)


def reviews(book_id: int, paging: Paging) -> Select[Review]:
    later = select(Review).where(Review.book_id == book_id, Review.id > paging.after)
    return later.order_by(Review.id).limit(paging.limit + 1)
