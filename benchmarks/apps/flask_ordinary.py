"""The routes of the ordinary workloads, beside those of the bare app."""

import time
from functools import partial

from flask import Response, jsonify, request

from . import work
from .flask_app import app


@app.get("/compute")
def compute() -> dict[str, str]:
    work.burn_cpu(float(request.args["seconds"]))
    return work.HELLO


@app.get("/events/sync")
def events() -> Response:
    stream = work.events(int(request.args["count"]), float(request.args["gap"]))
    return Response(stream, mimetype="text/event-stream", headers=work.UNBUFFERED)


@app.get("/download")
def download() -> bytes:
    return work.download()


def process(_body: bytes, seconds: float) -> None:
    time.sleep(seconds)


@app.post("/later")
def later() -> Response:
    response = jsonify(work.HELLO)
    response.call_on_close(partial(process, request.get_data(), float(request.args["seconds"])))
    return response


@app.post("/crash")
def crash() -> str:
    document = request.get_json()
    return str(document["missing"])


@app.get("/crash-late")
def crash_late() -> str:
    return work.load_and_fail()


@app.get("/matrices")
def matrices() -> dict[str, float]:
    return work.multiply_matrices()
