"""An app for each framework that leans on what plain gunicorn and uvicorn do."""

import logging
import os

logging.basicConfig(filename="app.log", level=logging.DEBUG)
TEXT = "x" * 2000


def document(method, tag, headers):
    """It compares tags as text, as many apps do."""
    if method == "PUT":
        return "", 204 if headers["If-Match"] == tag else 412, {}
    is_cached = headers.get("If-None-Match") == tag
    return "" if is_cached else TEXT, 304 if is_cached else 200, {"ETag": tag}


def stop_here():
    logging.getLogger("shop").debug("about to stop")
    flavour = os.environ.get("FLAVOUR")
    breakpoint()
    return {"flavour": flavour}


def flask():
    from flask import Flask, request, url_for

    app = Flask(__name__)
    app.get("/stop")(stop_here)

    @app.route("/folder/", methods=["GET", "POST"])
    def folder():
        return {"url": url_for("folder", _external=True)}

    @app.route("/doc", methods=["GET", "PUT"])
    def doc():
        return document(request.method, request.args["tag"], request.headers)

    return app


def fastapi():
    from fastapi import FastAPI, Request
    from fastapi.responses import HTMLResponse

    app = FastAPI()
    app.get("/stop")(stop_here)

    @app.api_route("/folder/", methods=["GET", "POST"], include_in_schema=False)
    def folder(request: Request):
        return {"url": str(request.url_for("folder"))}

    @app.api_route("/doc", methods=["GET", "PUT"], include_in_schema=False)
    def doc(request: Request, tag: str):
        return HTMLResponse(*document(request.method, tag, request.headers))

    return app
