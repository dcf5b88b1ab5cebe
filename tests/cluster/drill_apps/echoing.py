"""The Flask service, with a route that says who it thinks is asking."""

from flask import request
from shop.app import create_app

app = create_app()


@app.get("/whoami")
def whoami():
    return {"client": request.remote_addr, "url": request.url}
