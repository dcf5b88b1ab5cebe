"""Examples to copy from. To delete them, also drop their lines in app.py, tests and the locustfile."""

import os
import time

import httpx2
from flask import Blueprint, abort
from pydantic import BaseModel, Field

from headroom_runtime.outbound import client

from .. import DESCRIPTION, TITLE
from ..inputs import read_body, read_query
{% if cookiecutter.database == "postgres" %}from ..openapi import describe
{% endif %}from ..settings import get_settings

routes = Blueprint("example", __name__)

# This example calls the service itself. Put a real address in settings.py.
OTHER_SERVICE = os.getenv("EXAMPLE_URL") or f"http://127.0.0.1:{os.getenv('PORT') or 8000}/"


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


@routes.get("/examples/call")
def call() -> dict[str, object]:
    try:
        return {"answer": client().get(OTHER_SERVICE).raise_for_status().json()}
    except httpx2.HTTPError as error:
        abort(502, f"The other service failed ({type(error).__name__})")
