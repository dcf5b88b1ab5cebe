"""Many products and a search. It remembers what it was asked."""

from flask import Flask, abort, request

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}


def query(**schemas):
    return [{"in": "query", "name": name, "schema": each} for name, each in schemas.items()]


def create(products=100_000, first=1, rare_routes=0):
    app, ids = Flask(__name__), range(first, first + products)
    app.asked = []
    paths = {
        "/products": {"get": {"parameters": query(q=TEXT, limit=NUMBER, offset=NUMBER)}},
        "/products/{id}": {"get": {}},
        "/account": {"get": {}},
        **{f"/rare/r{number}": {"get": {}} for number in range(rare_routes)},
    }
    app.get("/openapi.json", endpoint="paths")(lambda: {"openapi": "3.1.0", "paths": paths})
    app.get("/rare/<name>", endpoint="rare")(lambda name: {})
    app.get("/account", endpoint="account")(lambda: {})
    app.before_request(lambda: app.asked.append((request.path, request.args.to_dict())))

    @app.after_request
    def chunked(reply):  # as nginx sends what it compresses
        reply.automatically_set_content_length = False
        del reply.headers["Content-Length"]
        return reply

    @app.get("/products")
    def search():
        start, size = (request.args.get(*each, int) for each in (("offset", 0), ("limit", 20)))
        return [{"id": each} for each in ids[start : start + min(size, 100)]]

    @app.get("/products/<int:number>")
    def product(number):
        return {"id": number} if number in ids else abort(404)

    return app
