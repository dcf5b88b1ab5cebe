import asyncio

import harmless  # noqa: F401
from flask import Flask
from flask_limiter import Limiter

app = Flask(__name__)
app.secret_key = "the same everywhere"
shared = {"storage_uri": "redis+unix:///nowhere", "in_memory_fallback_enabled": True}
limiter = Limiter(lambda: "all", app=app, **shared)
unused = Limiter(lambda: "all")


@app.get("/")
def home():
    return "home"


@app.cli.command()
def report():
    asyncio.run(asyncio.sleep(0))
