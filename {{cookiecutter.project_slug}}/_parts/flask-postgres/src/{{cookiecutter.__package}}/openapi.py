"""The OpenAPI description, at /openapi.json. Mark a route with `describe` to give its models."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from flask import Blueprint, Flask
from pydantic import BaseModel
from spectree import Response, SpecTree

from . import DESCRIPTION, TITLE
from .schemas import Problem

View = Callable[..., Any]
Model = type[BaseModel] | None
JSON = "application/json"

api = SpecTree("flask", title=TITLE, description=DESCRIPTION, annotations=False)
routes = Blueprint("openapi", __name__)


def describe(
    reply: Model, status: int = 200, body: Model = None, query: Model = None
) -> Callable[[View], View]:
    """The route may then return a pydantic model. It still reads its input through inputs.py."""
    replies = {f"HTTP_{status}": reply, **{f"HTTP_{code}": Problem for code in (404, 422, 503)}}
    register = api.validate(query=query, json=body, resp=Response(**replies), skip_validation=True)

    def decorate(view: View) -> View:
        @wraps(convert := register(wraps(view)(lambda result: result)))
        def answer(*args: Any, **values: Any) -> Any:
            if not isinstance(result := view(*args, **values), BaseModel):
                return convert(result)
            # The same as SpecTree makes, for less CPU.
            return Flask.response_class(result.model_dump_json(), content_type=JSON)

        return answer

    return decorate


@routes.get("/openapi.json")
def description() -> Any:
    return api.spec
