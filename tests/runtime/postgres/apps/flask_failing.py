import os
import time

import failing
import gevent
from shop.app import create_app

app = create_app()


@app.get("/fail/<place>")
def fail(place):
    failing.fail(place)
    return {}


@app.get("/of-this-framework")
def in_greenlet():
    if os.environ.get("WORKER_MODEL") == "threads":
        failing.own_engine(failing.secret("thread"))
    gevent.spawn(failing.own_engine, failing.secret("greenlet")).get()


app.post("/die")(lambda: os._exit(1))
app.add_url_rule("/hang", "hang", lambda: time.sleep(6) or {})
