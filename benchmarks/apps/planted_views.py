"""Planted faults in blocking code: Flask's views, and FastAPI's `def` routes."""

import ctypes
import fcntl
import gc
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import httpx2
from sqlalchemy import Engine, create_engine, make_url

from headroom_runtime.outbound import client

from .planted import DOWNSTREAM, FIXED, NAP
from .work import HELLO

Reply = dict[str, str]

two_places = httpx2.Client(
    limits=httpx2.Limits(max_connections=50 if FIXED else 2), trust_env=False
)
ledger_lock = threading.Lock()
mail: queue.Queue[int] = queue.Queue()
kept: list[object] = []
partner_calls = threading.BoundedSemaphore(30 if FIXED else 2)
translators: queue.Queue[int] = queue.Queue()
for number in range(20 if FIXED else 1):
    translators.put(number)
webhooks = ThreadPoolExecutor(2)


@cache
def own_engine() -> Engine:
    url = make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg")
    return create_engine(url, pool_size=10 if FIXED else 1, max_overflow=0)


def small_client(id: int) -> Reply:
    two_places.get(f"{DOWNSTREAM}/0.1")
    return HELLO


def small_engine(id: int) -> Reply:
    with own_engine().connect() as connection:
        connection.execute(NAP)
    return HELLO


def ledger(id: int) -> Reply:
    if FIXED:
        time.sleep(0.06)
    with ledger_lock:
        time.sleep(0 if FIXED else 0.06)
    return HELLO


def convert(id: int) -> Reply:
    if not FIXED:
        subprocess.run([sys.executable, "-S", "-c", "sum(range(1_500_000))"], check=True)
    return HELLO


def relay(id: int) -> Reply:
    with client().stream("GET", f"{DOWNSTREAM}/body/{0 if FIXED else 0.5}") as reply:
        list(reply.iter_lines())
    return HELLO


def remember(id: int) -> Reply:
    """A cache of small objects that never stops growing, for the collector to walk."""
    if not FIXED:
        kept.append([[] for _ in range(20_000)])
    return HELLO


def hoard(id: int) -> Reply:
    if not FIXED:
        kept.append(b"x" * 2_000_000)
    if len(kept) > 25:
        os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does at a container's limit
    return HELLO


@cache
def start_mailers() -> None:
    def send_mail() -> None:
        while True:
            mail.get()
            time.sleep(0.01 if FIXED else 0.5)

    threading.Thread(target=send_mail, daemon=True).start()


def notify(id: int) -> Reply:
    start_mailers()
    mail.put(id)
    return HELLO


def partner(id: int) -> Reply:
    with partner_calls:
        client().get(f"{DOWNSTREAM}/0.1")
    return HELLO


def translate(id: int) -> Reply:
    translator = translators.get()
    time.sleep(0.06)
    translators.put(translator)
    return HELLO


def rebuild_index() -> None:
    while True:
        sorted(str(n) for n in range(10 if FIXED else 600_000))
        time.sleep(0.05)


@cache
def start_indexer() -> None:
    threading.Thread(target=rebuild_index, daemon=True).start()


def suggest(id: int) -> Reply:
    start_indexer()
    return HELLO


def tidy(id: int) -> Reply:
    if not kept:
        kept.extend([] for _ in range(20_000 if FIXED else 600_000))
    if not FIXED:
        gc.collect()
    return HELLO


def thumbnail(id: int) -> Reply:
    if id % 20 == 0 and not FIXED:
        ctypes.string_at(0)
    return HELLO


def deliver() -> None:
    time.sleep(0.01 if FIXED else 1)


def webhook(id: int) -> Reply:
    webhooks.submit(deliver)
    return HELLO


def validate(id: int) -> Reply:
    re.fullmatch(r"a+b" if FIXED else r"(a+)+b", "a" * (23 if id % 10 == 0 else 5))
    return HELLO


def audit(id: int) -> Reply:
    time.sleep(0.03 if FIXED else 0)
    with Path("audit.log").open("a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        time.sleep(0 if FIXED else 0.03)
    return HELLO


def preview(id: int) -> Reply:
    if not FIXED:
        kept.append(b"x" * 500_000)
    return HELLO


VIEWS = [
    *(small_client, small_engine, ledger, convert, relay, remember, hoard, notify, partner),
    *(translate, suggest, tidy, thumbnail, webhook, validate, audit, preview),
]
