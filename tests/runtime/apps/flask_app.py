import atexit
import itertools
import os
import time
import urllib.request

import common
from flask import Blueprint, Flask, Response, redirect, request, send_file
from prometheus_client import Counter

app = Flask(__name__)
atexit.register(lambda: common.append("shutdowns", os.getpid()))
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "FROB"]
SALES = Counter("sales", "A metric of the app's own")


def number(name):
    return float(request.args.get(name, 0))


@app.route("/work", methods=["GET", "POST"])
def work():
    if request.method == "POST":
        common.append("posts", f"{request.get_data(as_text=True)} {os.getpid()}")
    if number("block"):
        common.hog_the_loop(number("block"))
    if number("wait"):
        time.sleep(number("wait"))
    return common.identity()


@app.get("/call")
def call():
    with urllib.request.urlopen(f"{request.host_url}work", timeout=10) as reply:
        return reply.read()


@app.route("/echo/<path:rest>", methods=METHODS)
def echo(rest):
    return {
        "method": request.method,
        "rest": rest,
        "query": request.query_string.decode("latin-1"),
        "headers": sorted([name.lower(), value] for name, value in request.headers),
        "client": request.remote_addr,
        "url": request.url,
        "server": list(request.server),
        **common.describe(request.get_data()),
    }


@app.get("/status/<int:code>")
def status(code):
    reply = Response(b"" if code in (204, 304) else b"\x00\xff body", code)
    reply.headers.extend([("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Accent", "caf\xe9")])
    reply.headers["X-Frame-Options"] = "DENY"
    if code == 529:  # as when it passes on another service's reply
        reply.headers["X-Request-Refused"] = "queue"
    reply.headers["X-Padding"] = "p" * int(number("pad"))
    return reply


@app.get("/stream")
def stream():
    gap, count = number("gap"), int(number("count"))

    def events():
        for index in range(count) if count else itertools.count():
            yield f"data: {index}\n\n"
            time.sleep(gap)

    return Response(events(), mimetype="text/event-stream")


@app.get("/broken-stream")
def broken_stream():
    def events():
        yield "first"
        time.sleep(0.1)
        raise RuntimeError("mid-stream")

    return Response(events())


@app.get("/stillborn-stream")
def stillborn_stream():
    return Response(1 / 0 for _ in "x")


@app.get("/too-short")
def too_short():
    return Response(iter(["bo"]), headers={"Content-Length": "4"})


@app.get("/download")
def download():
    megabytes = int(number("mb"))
    chunks = (b"x" * 2**16 for _ in range(megabytes * 16))
    return Response(chunks, headers={"Content-Length": megabytes * 2**20}, mimetype="text/plain")


@app.post("/upload")
def upload():
    return {"size": sum(map(len, iter(lambda: request.stream.read(2**16), b"")))}


@app.post("/then")
def then():
    wait, reply = number("wait"), Response("ok")
    reply.call_on_close(lambda: time.sleep(wait))
    return reply


@app.post("/unread")
def unread():
    return "no", 401


@app.get("/file")
def file():
    return send_file(common.__file__, "text/plain")


@app.get("/folder/")
def folder():
    return redirect("/elsewhere")


@app.get("/log")
def log():
    common.log.warning("saw %s", request.args["text"], extra={"order": 7})
    return {"setting": os.environ.get("FLAVOUR")}


@app.get("/noise")
def noise():
    common.make_noise(int(number("size")))
    return {}


@app.route("/crash", methods=["GET", "POST"])
def crash():
    raise OSError("a crash in the handler")


items = Blueprint("items", __name__)


@items.get("/items/<id>")
def item(id):
    SALES.inc()
    return {"id": id}


app.register_blueprint(items, url_prefix="/v1")


def take_script_name(inner):
    """A well-known middleware, for a proxy that names its prefix in this header."""

    def outer(environ, start_response):
        environ["SCRIPT_NAME"] = environ.get("HTTP_X_SCRIPT_NAME", environ["SCRIPT_NAME"])
        return inner(environ, start_response)

    return outer


app.wsgi_app = take_script_name(app.wsgi_app)


def bare(environ, start_response):
    raise OSError("a crash outside any framework")
