"""What the planted faults do, whatever the framework. With FIXED set, their advice is followed."""

import json
import os
import signal
import time

from sqlalchemy import text

FIXED = bool(os.environ.get("FIXED"))
DOWNSTREAM = os.environ.get("DOWNSTREAM", "")
BOOKS = text("SELECT id FROM books ORDER BY id LIMIT 20")
REVIEWS = text("SELECT rating FROM reviews WHERE book_id = :id")
ALL_REVIEWS = text("SELECT rating FROM reviews WHERE book_id <= 20")
SEARCH = text(f"SELECT count(*) FROM {'indexed_' if FIXED else ''}events WHERE md5(note) = :note")
NAP = text("SELECT pg_sleep(0.06)")
LOCK = text("UPDATE books SET author = author WHERE id = 1")
CATALOGUE = json.dumps(
    [{"id": n, "text": os.urandom(20).hex()} for n in range(100 if FIXED else 12_000)]
).encode()


def render_invoice(seconds: float = 0.03) -> None:
    until = time.thread_time() + (0 if FIXED else seconds)
    while time.thread_time() < until:
        sum(range(300))


def check_signature() -> None:
    until = time.thread_time() + (0 if FIXED else 0.005)
    while time.thread_time() < until:
        sum(range(300))


def call_legacy_driver(seconds: float = 0.1) -> None:
    signal.sigtimedwait([], seconds)  # a sleep that gevent does not patch


def export_report() -> None:
    time.sleep(0.9)


def parse_coupon() -> None:
    if not FIXED:
        raise KeyError("coupon")
