"""An app from before the template: a package, with logging, probes and metrics of its own."""

import logging
import sys
import time
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.staticfiles import StaticFiles
from fastapi.templating import Jinja2Templates
from prometheus_client import Counter, Histogram, make_asgi_app

from app.routers import notes

console = logging.StreamHandler(sys.stderr)
console.setFormatter(logging.Formatter("[%(asctime)s] %(levelname)s %(name)s: %(message)s"))
log = logging.getLogger("app")
log.addHandler(console)
log.setLevel(logging.INFO)

VISITS = Counter("visits", "Visits to the front page")
DURATION = Histogram("http_request_duration_seconds", "Latency", ["method", "handler"])


@asynccontextmanager
async def lifespan(app):
    log.info("warming up")
    yield {"templates": Jinja2Templates(directory="templates")}
    log.info("closing down")


app = FastAPI(lifespan=lifespan)
app.include_router(notes.router, prefix="/notes")
app.mount("/static", StaticFiles(directory="static"), name="static")
app.mount("/metrics", make_asgi_app())


@app.middleware("http")
async def time_request(request, call_next):
    started = time.monotonic()
    response = await call_next(request)
    DURATION.labels(request.method, request.url.path).observe(time.monotonic() - started)
    return response


@app.get("/")
def index(request: Request):
    VISITS.inc()
    values = {"client": request.client.host, "url": request.url}
    return request.state.templates.TemplateResponse(request, "index.html", values)


@app.get("/healthz")
def health():
    return {"database": "ok"}
