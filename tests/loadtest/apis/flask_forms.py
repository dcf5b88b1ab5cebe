"""Each view fails unless it gets what it reads."""

from flask import Flask, abort, request

app = Flask(__name__)


@app.route("/search", methods=["GET", "POST"])
def search():
    return {"found": request.values["term"]}


@app.post("/comments")
def comment():
    return {"text": request.values.get("text") or abort(400)}


@app.post("/scans")
def scan():
    content = request.files["scan"].read() or abort(400)
    return {"size": len(content), "title": request.form["title"], "by": request.headers["X-Desk"]}
