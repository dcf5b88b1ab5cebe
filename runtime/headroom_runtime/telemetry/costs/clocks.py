"""Split a stretch of the event loop's time into working, waiting for a CPU, and being blocked."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import call
from time import perf_counter, process_time, thread_time

Reading = tuple[float, float, float, float]

# A shorter gap between the two clocks is not worth explaining.
LEAST_GAP = 0.0005
# If other threads ran for this share of a gap, the loop was waiting for the GIL.
GIL_SHARE = 0.15

_run_queues: list[Callable[[], float]] = []


@contextmanager
def following_this_thread() -> Iterator[Callable[[], float]]:
    """Gives how long it has waited for a CPU. Only Linux says; elsewhere that is like blocking."""
    import ctypes

    try:
        file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        yield float
        return
    # `os.pread` would give the GIL away, and a busy thread would keep it for 5 ms.
    pread, text = ctypes.PyDLL(None).pread, ctypes.create_string_buffer(80)
    pread.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long)

    def waited() -> float:
        return int(text.value.split()[1]) / 1e9 if pread(file, text, 79, 0) > 0 else 0.0

    _run_queues.append(waited)
    try:
        yield waited
    finally:
        _run_queues.remove(waited)
        os.close(file)


def _starved() -> float:
    return sum(map(call, _run_queues))


def read() -> Reading:
    return _starved(), process_time(), perf_counter(), thread_time()


def since(start: Reading) -> tuple[float, float, float]:
    """Seconds of CPU, of waiting for a CPU or the GIL, and of blocking."""
    cpu = thread_time() - start[3]
    gap = perf_counter() - start[2] - cpu
    if gap < LEAST_GAP:
        return cpu, 0.0, 0.0
    blocked = gap - (_starved() - start[0])
    other_threads = process_time() - start[1] - cpu
    if not LEAST_GAP < blocked <= gap or other_threads > blocked * GIL_SHARE:
        blocked = 0.0
    return cpu, gap - blocked, blocked
