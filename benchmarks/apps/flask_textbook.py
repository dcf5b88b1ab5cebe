"""flask_books on SQLAlchemy's default pool, in place of the released db.py."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from shop import db
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

engine = create_engine(os.environ["DATABASE_URL"])


@contextmanager
def transaction() -> Iterator[Session]:
    with Session(engine, expire_on_commit=False) as session:
        yield session
        session.commit()


db.transaction = transaction
app = import_module("apps.flask_books").app
