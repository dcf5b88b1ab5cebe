"""An app for each framework, with a model of 150 MB, of the kind that MODEL names."""

import gc
import itertools
import os
from typing import Any

BYTES, WORDS = 150_000_000, 500_000
SPREAD = 9973  # a prime, so that one request after another reads another part


def load(kind: str) -> Any:
    if kind == "array":
        import numpy

        return numpy.random.default_rng(0).random((WORDS, BYTES // WORDS // 8))
    return [{"word": f"word {n}", "weight": n / 3} for n in range(WORDS)]


MODEL, ROWS_IN_USE = load(os.environ["MODEL"]), int(os.environ["ROWS_IN_USE"]) or WORDS
requests = itertools.count()


def predict() -> dict[str, int]:
    number = next(requests)
    if number % 500 == 0:
        gc.collect()
    rows = (MODEL[(number * 100 + n) % ROWS_IN_USE * SPREAD % WORDS] for n in range(100))
    return {"features": sum(map(len, rows))}


def flask() -> Any:
    from flask import Flask

    app = Flask(__name__)
    app.get("/predict")(predict)
    return app


def fastapi() -> Any:
    from fastapi import FastAPI

    app = FastAPI()
    app.get("/predict")(predict)
    return app
