"""Builds the app. Probes, request ids, logging and metrics are added round it by `serve`."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.utils import is_body_allowed_for_status_code
from starlette.exceptions import HTTPException

from . import DESCRIPTION, TITLE{{ ", db" if cookiecutter.database == "postgres" }}
from .routes import {{ "books, " if cookiecutter.database == "postgres" }}example
from .settings import get_settings


def create_app() -> FastAPI:
    get_settings()  # a bad setting should stop the start, not a request
    app = FastAPI(title=TITLE, description=DESCRIPTION{{ ", lifespan=db.lifespan" if cookiecutter.database == "postgres" }})
    app.include_router(example.routes)
{%- if cookiecutter.database == "postgres" %}
    app.include_router(books.routes)
{%- endif %}
    app.exception_handler(HTTPException)(http_error)
    app.exception_handler(RequestValidationError)(invalid_input)
    app.exception_handler(Exception)(crash)
    return app


def error_reply(
    request: Request, status: int, detail: object, headers: Mapping[str, str] | None = None
) -> Response:
    if not is_body_allowed_for_status_code(status):
        return Response(None, status, headers)
    body = {"detail": detail, "request_id": request.headers.get("X-Request-ID")}
    return JSONResponse(body, status, headers)


async def http_error(request: Request, error: HTTPException) -> Response:
    return error_reply(request, error.status_code, error.detail, error.headers)


async def invalid_input(request: Request, error: RequestValidationError) -> Response:
    # Without the input itself, which may be a password.
    problems = [{key: problem[key] for key in ("loc", "msg", "type")} for problem in error.errors()]
    return error_reply(request, 422, problems)


async def crash(request: Request, _error: Exception) -> Response:
    return error_reply(request, 500, "Internal Server Error")  # the server logs the traceback
