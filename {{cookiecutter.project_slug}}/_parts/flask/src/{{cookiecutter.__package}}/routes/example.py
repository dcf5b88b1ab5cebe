"""Examples to copy from. To delete them, also drop their lines in app.py, tests and the locustfile."""

import time

from flask import Blueprint
from pydantic import BaseModel, Field

from .. import DESCRIPTION, TITLE
from ..inputs import read_body, read_query
{% if cookiecutter.database == "postgres" %}from ..openapi import describe
{% endif %}from ..settings import get_settings

routes = Blueprint("example", __name__)


class Person(BaseModel):
    name: str = Field(min_length=1, max_length=100)


class Wait(BaseModel):
    ms: int = Field(default=100, ge=0, le=1000)


@routes.get("/")
def home() -> dict[str, str]:
    return {"name": TITLE, "description": DESCRIPTION}


@routes.post("/examples/greetings")
{% if cookiecutter.database == "postgres" %}@describe(None, body=Person)
{% endif %}def greet() -> dict[str, str]:
    person = read_body(Person)
    return {"message": f"{get_settings().greeting}, {person.name}!"}


@routes.get("/examples/wait")
def wait() -> dict[str, int]:
    """Wait on I/O with plain blocking calls, never `async def`.

    gevent makes sleep, sockets and so HTTP clients give way to other requests. It cannot do that
    for a long computation, or for a C library that does its own I/O.
    """
    ms = read_query(Wait).ms
    time.sleep(ms / 1000)
    return {"waited_ms": ms}
