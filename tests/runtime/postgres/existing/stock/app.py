"""An ordinary Flask app on psycopg2, with no OpenAPI description."""

import asyncio
import os
import time
from contextlib import closing

import psycopg2
from flask import Flask, abort, request

app = Flask(__name__)


def query(statement, *values, pause=0):
    with closing(psycopg2.connect(os.environ["DB"])) as connection, connection.cursor() as cursor:
        cursor.execute(statement, values)
        time.sleep(pause)  # a call to another service, inside the transaction
        connection.commit()
        return [{"id": row[0], "name": row[1]} for row in cursor.fetchall()]


@app.route("/products", methods=["GET", "POST"])
def products():
    if request.method == "GET":
        return {"products": query("SELECT * FROM stock LIMIT 20")}
    data = request.get_json()
    insert = "INSERT INTO stock (name, n) VALUES (%s, %s) RETURNING *"
    return query(insert, data["name"], int(data["left"]))[0], 201


@app.get("/products/<int:product_id>")
def product(product_id):
    return (query("SELECT * FROM stock WHERE id = %s", product_id) or abort(404))[0]


@app.post("/products/<int:product_id>/buy")
def buy(product_id):
    return query("UPDATE stock SET n = n - 1 WHERE id = %s RETURNING *", product_id, pause=0.05)


@app.get("/search")
async def search():
    await asyncio.sleep(0.1)
    return {"for": request.args["q"]}
