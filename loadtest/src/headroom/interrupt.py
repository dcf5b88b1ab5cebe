"""Turns Ctrl-C and SIGTERM into a flag, so that a run can stop where its result is whole."""

import signal
import threading

MESSAGE = "the run was interrupted, so its figures are partial"

requested = threading.Event()


def catch() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: requested.set())
