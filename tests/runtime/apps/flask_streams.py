import os
import time

import common
import events
from flask import Flask, Response, request
from flask_sock import Sock
from flask_socketio import SocketIO, disconnect

from headroom_runtime.outbound import client

MODE = "threading" if os.environ.get("WORKER_MODEL") == "threads" else "gevent"
app = Flask(__name__)
sockets, socketio = Sock(app), SocketIO(app, async_mode=MODE)


@app.route("/sync", methods=["GET", "POST"])
@app.route("/async", methods=["GET", "POST"])
@app.route("/own-location", methods=["GET", "POST"])
@app.route("/answer")
def stream():
    query = request.args.to_dict()
    time.sleep(float(query.get("before", 0)))
    reply = Response(
        events.play(events.script(query)), mimetype=query.get("type", "text/event-stream")
    )
    if "after" in query:
        reply.call_on_close(lambda: (time.sleep(4), common.append("after", "done")))
    return reply


@app.get("/relay")
def relay():
    url = request.args["url"]
    if "before" in request.args:
        return Response([client().get(url).text], mimetype="text/event-stream")
    return Response((client().get(url).text for _ in "x"), mimetype="text/event-stream")


@sockets.route("/ws")
def echo(socket):
    while (text := socket.receive()) not in ("bye", "sleep"):
        socket.send(text)
    time.sleep(600 if text == "sleep" else 0)


@socketio.on("leave")
def leave():
    disconnect()
