"""An app from before the template: flat, with logging, probes and metrics of its own."""

import logging.config
import time

from flask import Flask, g, render_template, request
from notes.views import notes
from prometheus_client import Counter, Histogram, generate_latest
from werkzeug.middleware.proxy_fix import ProxyFix

logging.config.dictConfig(
    {
        "version": 1,
        "formatters": {"plain": {"format": "[%(asctime)s] %(levelname)s %(name)s: %(message)s"}},
        "handlers": {
            "console": {
                "class": "logging.StreamHandler",
                "stream": "ext://flask.logging.wsgi_errors_stream",
                "formatter": "plain",
            }
        },
        "root": {"level": "INFO", "handlers": ["console"]},
    }
)

app = Flask(__name__)
app.wsgi_app = ProxyFix(app.wsgi_app, x_for=1, x_proto=1, x_host=1, x_port=1, x_prefix=1)
app.register_blueprint(notes)

VISITS = Counter("visits", "Visits to the front page")
DURATION = Histogram("http_request_duration_seconds", "Latency", ["endpoint"])


@app.before_request
def start_timer():
    g.started = time.monotonic()


@app.after_request
def stop_timer(response):
    DURATION.labels(request.endpoint).observe(time.monotonic() - g.started)
    return response


@app.get("/")
def index():
    VISITS.inc()
    return render_template("index.html", client=request.remote_addr, url=request.url)


@app.get("/healthz")
def health():
    return {"database": "ok"}


@app.get("/metrics")
def metrics():
    return generate_latest()


if __name__ == "__main__":
    app.run(debug=True)
