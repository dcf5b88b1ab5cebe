"""Read a request's input into a pydantic model, or answer 422 with what is wrong."""

from typing import TypeVar

from flask import request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import UnprocessableEntity

Model = TypeVar("Model", bound=BaseModel)


class InvalidInput(UnprocessableEntity):
    def __init__(self, place: str, error: ValidationError) -> None:
        super().__init__()
        self.problems = [
            {"loc": [place, *problem["loc"]], "msg": problem["msg"], "type": problem["type"]}
            for problem in error.errors()
        ]


def read_body(model: type[Model]) -> Model:
    try:
        # Another site's form can post any other content type, with the user's cookies.
        if not request.is_json:
            return model.model_validate(request.get_data())
        return model.model_validate_json(request.get_data())
    except ValidationError as error:
        raise InvalidInput("body", error) from None


def read_query(model: type[Model]) -> Model:
    try:
        return model.model_validate(request.args.to_dict())
    except ValidationError as error:
        raise InvalidInput("query", error) from None
