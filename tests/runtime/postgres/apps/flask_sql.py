"""The generated app, with a route that runs the statements that it is given."""

import multiprocessing
import sys

import gevent
from flask import request
from shop.app import create_app
from shop.db import fetch, transaction
from sqlalchemy import text

app = create_app()


def run(way, statements):
    if way == "fetch":
        return [fetch(text(each), {"one": 1}) for each in statements]
    with transaction() as session:
        return [session.execute(text(each), {"one": 1}) for each in statements]


@app.get("/sql/<way>")
def sql(way):
    statements, patience = request.args.getlist("sql"), request.args.get("patience", type=float)
    if "kill" in request.args:
        greenlet = gevent.spawn(run, way, statements)
        gevent.sleep(patience)
        greenlet.kill()
        return {}, 202
    with gevent.Timeout(patience, False):
        run(way, statements)
        return {}
    return {}, 202


def echo(number):
    return fetch(text("SELECT cast(:n AS int)"), {"n": number})[0][0]


def echo_in_child():
    sys.exit([echo(-number) for number in range(100)] != [-number for number in range(100)])


app.get("/echo/<int:number>")(lambda number: [echo(number)])


@app.get("/fork")
def fork():
    child = multiprocessing.get_context("fork").Process(target=echo_in_child)
    child.start()
    child.join()
    return [child.exitcode]


def in_parallel():
    echo(0)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert pool.map(echo, range(60)) == list(range(60))
