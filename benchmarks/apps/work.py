"""What the benchmark routes do, whatever the framework."""

import itertools
import signal
import time
from collections.abc import Iterator

HELLO = {"message": "Hello, World!"}
EVENT = b"data: a token\n\n"
UNBUFFERED = {"X-Accel-Buffering": "no"}
DOWNLOAD_SIZE = 8 * 10**6
DUPLICATE = "INSERT INTO books (id, title, author) VALUES (1, :title, 'An Author')"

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


def events(count: int, gap: float) -> Iterator[bytes]:
    for _ in range(count):
        time.sleep(gap)
        yield EVENT


def download() -> bytes:
    return b"x" * DOWNLOAD_SIZE


def multiply_matrices() -> dict[str, float]:
    import numpy  # here, so that it adds nothing to the memory of the other workloads

    product = factor = numpy.full((256, 256), 1 / 256)
    for _ in range(12):
        product = product @ factor
    return {"sum": float(product.sum())}


def load_and_fail() -> str:
    """The error's traceback keeps the 2 MB alive."""
    document = {"rows": "x" * 2 * 10**6}
    return document["missing"]
