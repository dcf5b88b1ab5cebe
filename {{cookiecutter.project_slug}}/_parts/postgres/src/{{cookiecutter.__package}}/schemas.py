"""What the books API takes and gives."""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, Field, StringConstraints

LARGEST_ID = 2**63 - 1
STORABLE = r"^[^\x00]*$"  # PostgreSQL's text cannot hold NUL
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=STORABLE)
]
Item = TypeVar("Item")


class NewBook(BaseModel):
    title: Name
    author: Name


class BookReply(BaseModel, from_attributes=True):
    id: int
    title: str
    author: str
    review_count: int


class NewReview(BaseModel):
    rating: int = Field(ge=1, le=5, strict=True)
    text: str = Field(default="", max_length=2000, pattern=STORABLE)


class ReviewReply(BaseModel, from_attributes=True):
    id: int
    book_id: int
    rating: int
    text: str


class Paging(BaseModel):
    after: int = Field(default=0, ge=0, le=LARGEST_ID, description="The last page's `next_after`")
    limit: int = Field(default=20, ge=1, le=100)


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_after: int | None = Field(description="Null on the last page")

    @classmethod
    def of(cls, rows: Sequence[Any], paging: Paging) -> Self:
        """`rows` holds one more than the limit if there is another page."""
        items = list(rows[: paging.limit])
        return cls(items=items, next_after=items[-1].id if len(rows) > len(items) else None)


class Problem(BaseModel):
    detail: str | list[dict[str, Any]]
    request_id: str | None
