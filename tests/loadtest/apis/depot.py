"""What depot.yaml describes: a key, ids in Location, and items that a PUT creates."""

import itertools

from flask import Flask, Response, abort, request

app = Flask(__name__)
numbers = itertools.count(2)
parts, bins, keys = {"1"}, set(), set()


@app.before_request
def check_key():
    if request.headers.get("X-Key") != "opensesame":
        abort(401)


@app.route("/v2/parts", methods=["GET", "POST", "DELETE"])
def all_parts():
    if request.method == "GET":
        return {"ids": sorted(parts)[:20]}
    if request.method == "DELETE":
        parts.clear()
    wanted = {'na"me': "'''\"\"\"{x}\\", "weight": 5, "shape": {"kind": "Round"}}
    if request.json != wanted or request.headers["Idempotency-Key"] in keys:
        abort(400)
    keys.add(request.headers["Idempotency-Key"])
    parts.add(number := str(next(numbers)))
    return "", 201, {"Location": f"/v2/parts/{number}"}


@app.route("/v2/<any(parts, bins):kind>/<key>", methods=["GET", "PUT", "DELETE"])
@app.get("/v2/<any(parts):kind>/<key>/remove")
def item(kind, key):
    table = {"parts": parts, "bins": bins}[kind]
    if request.method == "PUT" and request.form["size"] == "a&b":
        table.add(key)
    if key not in table:
        abort(404)
    if request.method == "DELETE" or request.path.endswith("/remove"):
        table.remove(key)
    return ""


@app.get("/v2/say/<path:text>")
def say(text):
    return request.args['{y}"']


@app.get("/v2/broken")
def broken():
    return f"\x1b[31mno disk for {request.headers['X-Key']}", 507


@app.get("/v2/events")
def events():
    return Response(iter(["data: 1\n\n"]), mimetype="text/event-stream")
