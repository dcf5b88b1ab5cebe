"""One API behind each kind of login: an OAuth2 form, a JSON token, or a form with a cookie."""

import itertools
import secrets
import time
from collections import Counter
from types import SimpleNamespace

from flask import Flask, Response, abort, g, redirect, request, session

PASSWORD = "HUSH pass&word"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
TEXT, FILE = {"type": "string"}, {"type": "string", "format": "binary"}
LOGINS = {"oauth": "/auth/token", "json": "/api/users/login", "form": "/signin", "odd": "/knock"}
SIGN_UPS = {"oauth": "/auth/signup", "json": "/api/users", "form": "/register", "odd": "/enlist"}


def body(kind="application/json", **fields):
    schema = {"type": "object", "required": list(fields), "properties": fields}
    return {"requestBody": {"content": {kind: {"schema": schema}}}}


def description(style):
    paths = {
        "/news": {"get": {}},
        "/me": {"get": {}, "patch": body(bio=TEXT), "delete": {}},
        "/notes": {"get": {}, "post": body(title=TEXT)},
        "/notes/{id}": {"get": {}, "put": body(title=TEXT), "delete": {}},
        "/notes/{id}/photos": {"post": body(MULTIPART, photo=FILE, caption=TEXT, code=TEXT)},
        "/feed": {"get": {}},
    }
    schemes = {}
    if style == "oauth":  # as in many descriptions, the scheme alone says where to log in
        schemes = {"o": {"type": "oauth2", "flows": {"password": {"tokenUrl": "auth/token"}}}}
        paths["/auth/signup"] = {"post": body(email=TEXT, password=TEXT)}
    elif style == "json":
        user = {"required": ["email", "password"], "properties": {"email": TEXT, "password": TEXT}}
        paths |= {path: {"post": body(user=user)} for path in ("/api/users/login", "/api/users")}
    elif style == "form":
        paths["/register"] = {"get": {}}
    return {"openapi": "3.1.0", "paths": paths, "components": {"securitySchemes": schemes}}


def create(style):
    app, numbers = Flask(__name__), itertools.count(2)
    app.secret_key = "key"
    app.state = state = SimpleNamespace(lifetime=600, tokens={}, requests=Counter(), uploads=[])
    state.accounts = {"ann@example.org": PASSWORD, "bob@example.org": "other"}
    state.notes = {1: {"id": 1, "title": "Real", "owner": "bob@example.org"}}
    state.bios = {}
    app.get("/openapi.json", endpoint="open_description")(lambda: description(style))
    app.get("/news", endpoint="open_news")(lambda: {"news": []})

    @app.before_request
    def guard():
        state.requests[f"{request.method} {request.url_rule}"] += 1
        if style == "form" and request.method != "GET" and request.endpoint:
            sent = request.form.get("csrf_token") or request.headers.get("X-CSRFToken")
            if sent != session.get("csrf", 0):
                abort(400)
        if (request.endpoint or "open").startswith("open"):
            return None
        prefix = {"oauth": "Bearer ", "json": "Token "}.get(style, "?")
        given = request.headers.get("Authorization", "")
        token = given.removeprefix(prefix) if given.startswith(prefix) else session.get("token")
        g.user, since = state.tokens.get(token, (None, 0))
        if g.user not in state.accounts or time.monotonic() > since + state.lifetime:
            return redirect(f"/signin?next={request.path}") if style == "form" else abort(401)

    def credentials():
        if style == "json":
            return request.json["user"]["email"], request.json["user"]["password"]
        fields = request.json if request.is_json else request.form
        return fields.get("username") or fields["email"], fields.get("password") or fields["word"]

    def page(fields=""):
        token = session.setdefault("csrf", secrets.token_hex(16))
        hidden = f'<input type="hidden" name="csrf_token" value="{token}">'
        return f'<html><body><form method="post">{hidden}{fields}</form></body></html>'

    def form():
        return page('<input name="email" type="email"><input name="password" type="password">')

    methods = ["GET", "POST"] if style == "form" else ["POST"]

    @app.route(LOGINS[style], methods=methods)
    def open_login():
        if request.method == "GET":
            return form()
        name, password = credentials()
        if state.accounts.get(name) != password:
            return form() if style == "form" else abort(401)
        state.tokens[token := f"HUSH{secrets.token_hex(16)}"] = name, time.monotonic()
        if style == "oauth":
            return {"access_token": token, "token_type": "bearer"}
        if style == "json":
            return {"user": {"email": name, "token": token}}
        session.clear()  # so the form's CSRF token ends here
        session["token"] = token
        return redirect("/home")

    @app.route(SIGN_UPS[style], methods=methods)
    def open_sign_up():
        if request.method == "GET":
            return form()
        name, password = credentials()
        state.accounts[name] = abort(409) if name in state.accounts else password
        return redirect("/signin") if style == "form" else ({"email": name}, 201)

    app.get("/home", endpoint="home")(page)

    @app.route("/me", methods=["GET", "PATCH", "DELETE"])
    def me():
        if request.method == "DELETE":
            del state.accounts[g.user]
        if request.method == "PATCH":
            state.bios[g.user] = request.json["bio"]
        return {"email": g.user}

    @app.route("/notes", methods=["GET", "POST"])
    def notes():
        if request.method == "GET":
            return {
                "data": [note for note in list(state.notes.values()) if note["owner"] == g.user]
            }
        note = {"id": next(numbers), "title": request.json["title"], "owner": g.user}
        return state.notes.setdefault(note["id"], note), 201

    def own(number):
        note = state.notes.get(number) or abort(404)
        return note if note["owner"] == g.user else abort(403)

    @app.route("/notes/<int:number>", methods=["GET", "PUT", "DELETE"])
    def note(number):
        own(number).update(request.json if request.method == "PUT" else {})
        return state.notes.pop(number) if request.method == "DELETE" else own(number)

    @app.post("/notes/<int:number>/photos")
    def photos(number):
        content = request.files["photo"].read()
        if not (
            own(number)
            and content.startswith(b"\x89PNG")
            and all(request.form[name] for name in ("caption", "code"))
        ):
            abort(415)
        state.uploads.append(len(content))
        return {}, 201

    @app.get("/feed")
    def feed():
        def events():
            for number in range(2):
                yield f"data: {number}\n\n"
                time.sleep(0.05)

        return Response(events(), mimetype="text/event-stream")

    return app
