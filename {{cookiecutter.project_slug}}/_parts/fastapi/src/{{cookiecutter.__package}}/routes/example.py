"""Examples to copy from. To delete them, also drop their lines in app.py, tests and the locustfile."""

import asyncio
import os
from typing import Annotated

import httpx2
from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from headroom_runtime.outbound import async_client

from .. import DESCRIPTION, TITLE
from ..settings import get_settings

routes = APIRouter()

# This example calls the service itself. Put a real address in settings.py.
OTHER_SERVICE = os.getenv("EXAMPLE_URL") or f"http://127.0.0.1:{os.getenv('PORT') or 8000}/"


class Person(BaseModel):
    name: str = Field(min_length=1, max_length=100)


@routes.get("/")
async def home() -> dict[str, str]:
    return {"name": TITLE, "description": DESCRIPTION}


@routes.post("/examples/greetings")
async def greet(person: Person) -> dict[str, str]:
    return {"message": f"{get_settings().greeting}, {person.name}!"}


@routes.get("/examples/wait")
async def wait(ms: Annotated[int, Query(ge=0, le=1000)] = 100) -> dict[str, int]:
    """Wait on I/O with `async def` and `await`.

    A blocking call here would stop every request in the worker. Where a library has no async
    form, write a plain `def`: that runs in a pool of 40 threads.
    """
    await asyncio.sleep(ms / 1000)
    return {"waited_ms": ms}


@routes.get("/examples/call")
async def call() -> dict[str, object]:
    try:
        return {"answer": (await async_client().get(OTHER_SERVICE)).raise_for_status().json()}
    except httpx2.HTTPError as error:
        raise HTTPException(502, f"The other service failed ({type(error).__name__})") from error
