import httpx2
from flask import request
from flask_app import app

from headroom_runtime.outbound import client


@app.get("/relay")
def relay():
    try:
        return {"status": client().get(request.args["url"]).status_code}
    except httpx2.HTTPError as error:
        return {"error": type(error).__name__}, 502
