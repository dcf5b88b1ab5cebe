"""The statements behind the books API. Each is built once, as that is slow."""

from sqlalchemy import bindparam, delete, insert, select

from .models import Book, Review

BOOK = select(Book).where(Book.id == bindparam("book_id"))
# Nobody can delete it until the transaction ends.
HELD_BOOK = BOOK.with_for_update(read=True, key_share=True)
ADD_BOOK = insert(Book).returning(Book.id)
DELETE_BOOK = delete(Book).where(Book.id == bindparam("book_id")).returning(Book.id)

# Paged by key: unlike with OFFSET, a late page is as quick as the first. One row more than the
# limit shows whether there is another page.
BOOKS = (
    select(Book).where(Book.id > bindparam("after")).order_by(Book.id).limit(bindparam("limit") + 1)
)
REVIEWS = (
    select(Review)
    .where(Review.book_id == bindparam("book_id"), Review.id > bindparam("after"))
    .order_by(Review.id)
    .limit(bindparam("limit") + 1)
)
