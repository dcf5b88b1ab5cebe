"""The Flask service, with a route that is cold at first and one that often hangs."""

import itertools
import time

from shop.app import create_app

app = create_app()
asked, waited = itertools.count(), itertools.count()


@app.get("/cold")
def cold():
    return {}, 503 if next(asked) < 10 else 200


@app.get("/hanging")
def hanging():
    time.sleep(7 * (next(waited) % 2))
    return {}
