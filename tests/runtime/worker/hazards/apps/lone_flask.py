"""A Flask app that was written for one process."""

import asyncio
import os
import threading
import time
from pathlib import Path

from apscheduler.schedulers.background import BackgroundScheduler
from flask import Flask, session
from flask_limiter import Limiter

app = Flask(__name__)
app.secret_key = "swordfish" + os.urandom(8).hex()
limiter = Limiter(lambda: "all", app=app)


def job():
    with Path("runs").open("a") as runs:
        print(os.getpid(), file=runs)


def every_hour():
    while True:
        time.sleep(3600)
        job()


scheduler = BackgroundScheduler()
scheduler.add_job(job, "date", misfire_grace_time=None)
scheduler.start()
threading.Thread(target=every_hour, daemon=True).start()


@app.get("/login")
def login():
    session["user"] = "ada"
    return ""


@app.get("/me")
def me():
    return session.get("user", "nobody")


@app.get("/limited")
@limiter.limit("3/hour")
def limited():
    return ""


def look_up():
    return asyncio.run(asyncio.sleep(0.1, "found"))


@app.get("/search")
def search():
    return look_up()
