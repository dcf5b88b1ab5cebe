"""What the planted faults do, whatever the framework."""

import os
import signal
import time

from sqlalchemy import text

DOWNSTREAM = os.environ.get("DOWNSTREAM", "")
BOOKS = text("SELECT id FROM books ORDER BY id LIMIT 20")
REVIEWS = text("SELECT rating FROM reviews WHERE book_id = :id")
UNINDEXED = text("SELECT count(*) FROM events WHERE md5(note) = :note")
LOCK = text("UPDATE books SET author = author WHERE id = 1")


def render_invoice(seconds: float = 0.03) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(300))


def check_signature() -> None:
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        sum(range(300))


def call_legacy_driver(seconds: float = 0.1) -> None:
    signal.sigtimedwait([], seconds)  # a sleep that gevent does not patch


def export_report() -> None:
    time.sleep(0.9)


def parse_coupon() -> None:
    raise KeyError("coupon")
