"""Handlers that could harm other requests. fastapi_harm.py has the same routes."""

import socket
import sys
import threading
import time
import weakref

import gevent
import harm
from flask import Response, request
from flask_app import app, number
from gevent.monkey import is_module_patched

local, by_greenlet = threading.local(), weakref.WeakKeyDictionary()


@app.get("/me")
def me():
    if not is_module_patched("time"):  # a thread keeps what is stored on it, as on gunicorn
        harm.user.set(request.headers.get("X-User") or harm.user.get())
        return harm.user.get() or "anonymous"
    current = gevent.getcurrent()
    if name := request.headers.get("X-User"):
        {
            "variable": lambda: harm.user.set(name),
            "local": lambda: setattr(local, "user", name),
            "tree": lambda: current.spawn_tree_locals.update(user=name),
            "attribute": lambda: setattr(current, "user", name),
            "weak": lambda: by_greenlet.update({current: name}),
            "timeout": lambda: gevent.Timeout(0.05).start(),  # and never cancelled
        }[request.args["way"]]()
        return name
    time.sleep(0.1)
    found = [place.get("user") for place in (vars(local), current.spawn_tree_locals, vars(current))]
    return next(filter(None, [harm.user.get(), by_greenlet.get(current), *found]), "anonymous")


@app.route("/raise/<kind>", methods=["GET", "DELETE"])
def fail(kind):
    harm.note(kind)
    if kind == "timeout":
        with gevent.Timeout(0.01):
            gevent.sleep(1)
    if kind == "exit-in-child":
        gevent.spawn(sys.exit, 2).join() if is_module_patched("time") else None
        sys.exit(2)
    raise {"cancel": gevent.GreenletExit, **harm.ERRORS}[kind]


@app.route("/do/<deed>", methods=["GET", "POST", "PUT"])
def do(deed):
    time.sleep(number("wait"))
    return getattr(harm, deed)(number("n")) or {}


@app.post("/after/<way>")
def after(way):
    seconds = number("n")
    if way == "task":
        gevent.spawn(harm.job, seconds) if is_module_patched("time") else harm.thread(seconds)
    if way == "stream":

        def body():
            yield b"done"
            harm.job(seconds)

        return Response(body(), headers={"Content-Length": "4"})
    reply = Response("done")
    if way == "hook":
        reply.call_on_close(lambda: harm.job(seconds))
    return reply


@app.get("/short")
def short():
    harm.note("short")
    return Response(iter([b"abc"]), headers={"Content-Length": "10"})


socket.setdefaulttimeout(20)
