"""Turns Ctrl-C and SIGTERM into a flag, so that a run can stop where its result is whole."""

import signal
import threading
import time

from headroom.errors import CannotRun

MESSAGE = "the run was interrupted, so its figures are partial"

requested = threading.Event()


class Interrupted(CannotRun):
    pass


def catch() -> None:
    # A closed terminal counts too, or a drill would not put things back. nohup still works.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
        signal.signal(number, lambda *_: requested.set())


def pause(seconds: float) -> None:
    """For a wait that has no partial result to save."""
    time.sleep(seconds)
    if requested.is_set():
        raise Interrupted("interrupted")
