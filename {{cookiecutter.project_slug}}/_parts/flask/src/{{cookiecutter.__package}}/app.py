"""Builds the app. Probes, request ids, logging and metrics are added round it by `serve`."""

from flask import Flask, Response, jsonify, request
from werkzeug.exceptions import HTTPException

{% if cookiecutter.database == "postgres" %}from . import db, openapi
{% endif %}from .inputs import InvalidInput
from .routes import {{ "books, " if cookiecutter.database == "postgres" }}example
from .settings import get_settings


def create_app() -> Flask:
    get_settings()  # a bad setting should stop the start, not a request
    app = Flask(__name__, static_folder=None)
    app.register_blueprint(example.routes)
{%- if cookiecutter.database == "postgres" %}
    app.register_blueprint(books.routes)
    app.register_blueprint(openapi.routes)
    db.get_pool()  # it connects only when a request needs it
{%- endif %}
    # Flask logs any other exception, and turns it into a 500 that comes here too.
    app.register_error_handler(HTTPException, http_error)
    return app


def http_error(error: HTTPException) -> Response:
    detail: object = error.description
    if isinstance(error, InvalidInput):
        detail = error.problems
    elif detail == type(error).description:  # the stock text is written for browsers
        detail = error.name
    reply = jsonify(detail=detail, request_id=request.headers.get("X-Request-ID"))
    reply.status_code = error.code or 500
    reply.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
    return reply
