"""An app whose import opens and starts what real ones do. `/<name>` calls that function."""

import atexit
import logging.handlers
import multiprocessing
import os
import queue
import random
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import boto3
import common
import numpy
import requests
from prometheus_client import Counter, Gauge

from headroom_runtime.outbound import client

common.append("imports", os.getpid())
atexit.register(lambda: common.append("shutdowns", os.getpid()))
signal.signal(signal.SIGUSR2, lambda *_: common.append("signals", os.getpid()))
subprocess.run(["true"], check=True)
print("printed at import")

STORE, CERTIFICATE = os.environ["STORE_URL"], "cert.pem"
keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "eu-west-1"}
s3 = boto3.client("s3", endpoint_url=STORE, verify=CERTIFICATE, **keys)
session, shared = requests.Session(), client()

SALES = Counter("sales", "Counted at import and in requests")
SALES.inc(100)
Gauge("model_version", "Set only at import", multiprocess_mode="livemin").set(7)
Gauge("seats", "Set only at import", multiprocess_mode="livesum").set(10)

records = queue.Queue()
queued = logging.getLogger("queued")
queued.addHandler(logging.handlers.QueueHandler(records))
logging.handlers.QueueListener(records, logging.FileHandler("queued.log")).start()
queued.info("import")

unseeded = [random.random, random.Random().random]
unseeded += [numpy.random.random, numpy.random.default_rng().random]
seeded = [random.Random(1).random, numpy.random.default_rng(1).random]
first_draws = []

folder, scratch = tempfile.TemporaryDirectory(), tempfile.NamedTemporaryFile()  # noqa: SIM115
Path(folder.name, "words").write_text("0123456789")
words = Path(folder.name, "words").open("rb", 0)  # noqa: SIM115
words.read(2)
first_word = []

processes = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
threads = ThreadPoolExecutor(2)


def call():
    """The store answers with the path."""
    name = f"/bucket/{os.getpid()}-{random.random()}"
    replies = [
        s3.get_object(Bucket="bucket", Key=name.removeprefix("/bucket/"))["Body"].read().decode(),
        session.get(STORE + name, verify=CERTIFICATE).text,
        shared.get(STORE + name).text,
    ]
    return replies == [name] * 3


def sell():
    SALES.inc()
    queued.info("sale")


def draw():
    first_draws.append([[each() for each in group] for group in (unseeded, seeded)])
    return first_draws[0]


def read():
    first_word.append(words.read(2).decode())
    return [first_word[0], Path(folder.name).exists(), Path(scratch.name).exists()]


def hand_over():
    parent = processes.submit(os.getppid).result(20)
    return [threads.submit(os.getpid).result(20), parent]


def refresher_is_alive():
    return refresher.is_alive()


def refresh():
    while True:
        common.append("refreshes", os.getpid())
        time.sleep(0.1)


call()
refresher = threading.Thread(target=refresh, name="refresher", daemon=True)
if os.environ.get("WITH_THREADS"):
    refresher.start()
    threads.submit(os.getpid).result()


def answer(name: str):
    return common.identity() | {"result": globals()[name]()}


def flask():
    from flask import Flask

    app = Flask(__name__)
    app.get("/<name>")(answer)
    return app


def fastapi():
    from fastapi import FastAPI

    app = FastAPI()
    app.get("/{name}")(answer)
    return app
