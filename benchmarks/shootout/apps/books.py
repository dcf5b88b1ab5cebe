"""The SQL and the replies of the generated books API, for the apps that use no ORM."""

import os
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]
Rows = Sequence[Sequence[Any]]

URL = os.environ["DATABASE_URL"]
POOL_SIZE = int(os.environ["POOL_SIZE"])
PAGE = 20

_BOOKS = (
    "SELECT id, title, author, (SELECT count(*) FROM reviews WHERE book_id = books.id) FROM books"
)
READ = f"{_BOOKS} WHERE id = $1"
LIST = f"{_BOOKS} WHERE id > $1 ORDER BY id LIMIT {PAGE + 1}"
CREATE = "INSERT INTO books (title, author) VALUES ($1, $2) RETURNING id, title, author, 0"
SLEEP = "SELECT pg_sleep($1)"


def book(rows: Rows) -> Json:
    return _fields(rows[0])


def page(rows: Rows) -> Json:
    items = [_fields(row) for row in rows[:PAGE]]
    return {"items": items, "next_after": items[-1]["id"] if len(rows) > PAGE else None}


def _fields(row: Sequence[Any]) -> Json:
    return {"id": row[0], "title": row[1], "author": row[2], "review_count": row[3]}
