"""The Flask service, with a route that costs CPU."""

import time

from shop.app import create_app

app = create_app()


@app.get("/burn")
def burn():
    until = time.thread_time() + 0.01
    while time.thread_time() < until:
        pass
    return {}
