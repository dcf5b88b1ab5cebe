"""The tables. After a change here, run `make migration NAME="..."` and read what it wrote."""

from sqlalchemy import BigInteger, ForeignKey, Identity, Index, MetaData, Text, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, column_property, mapped_column


class Base(DeclarativeBase):
    type_annotation_map = {str: Text}
    # PostgreSQL's own names, spelled out so that a migration can drop what another made.
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ix": "%(table_name)s_%(column_0_N_name)s_idx",
        }
    )


class Review(Base):
    __tablename__ = "reviews"
    __table_args__ = (Index(None, "book_id", "id"),)

    id: Mapped[int] = mapped_column(BigInteger, Identity(), primary_key=True)
    book_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("books.id", ondelete="CASCADE"))
    rating: Mapped[int]
    text: Mapped[str]


class Book(Base):
    __tablename__ = "books"

    id: Mapped[int] = mapped_column(BigInteger, Identity(), primary_key=True)
    title: Mapped[str]
    author: Mapped[str]
    # Part of the query that loads the books, so a list needs no query for each row.
    review_count: Mapped[int] = column_property(
        select(func.count()).where(Review.book_id == id).scalar_subquery().label("review_count"),
        expire_on_flush=False,
    )
