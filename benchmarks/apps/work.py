"""What the benchmark routes do, whatever the framework."""

import itertools
import signal
import time

HELLO = {"message": "Hello, World!"}

_calls = itertools.count(1)


def burn_cpu(seconds: float) -> None:
    # CPU time, so that a worker that was descheduled has not worked meanwhile.
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def sometimes_block() -> None:
    """One call in 100 holds its whole worker for 50 ms, as a driver that does not yield would."""
    if next(_calls) % 100 == 0:
        signal.sigtimedwait([], 0.05)  # a sleep that gevent does not patch
