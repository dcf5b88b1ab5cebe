"""What the handlers of flask_harm.py and fastapi_harm.py do, given the number in the query."""

import contextvars
import ctypes
import gc
import itertools
import linecache
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import common
from prometheus_client import Counter

from headroom_runtime.admission.pools import current_handler

user = contextvars.ContextVar("user", default=None)
ERRORS = {"exit": SystemExit, "interrupt": KeyboardInterrupt, "base": BaseException}
Process = multiprocessing.get_context("fork").Process
pool, kept = ThreadPoolExecutor(1), []
numbers, documents = itertools.count(), weakref.WeakValueDictionary()


def note(text):
    common.append("notes", text)


def job(seconds):
    time.sleep(seconds)
    note("job")


def order(_):
    note("order")


def leave_a_cycle(_):
    """As Flask does when a handler fails, and SQLAlchemy when a statement does."""
    document = documents[next(numbers)] = threading.Event()  # noqa: F841
    try:
        raise KeyError
    except KeyError as error:
        kept_by_its_own_frame = error, current_handler.get()  # noqa: F841
    return {"left": list(documents)}


def stop_automatic_collections(_):
    gc.disable()


def sources_read(_):
    return {"files": list(linecache.cache)}


def fatal(_):
    note("fatal")
    os._exit(1)


def segfault(_):
    ctypes.string_at(0)


def thread(seconds):
    threading.Thread(target=job, args=(seconds,)).start()


def timer(seconds):
    threading.Timer(seconds, note, ["job"]).start()


def daemon(seconds):
    threading.Thread(target=job, args=(seconds,), daemon=True).start()


def executor(seconds):
    pool.submit(job, seconds)


def process(seconds):
    Process(target=job, args=(seconds,)).start()


def bare_fork(seconds):
    if not os.fork():
        job(seconds)
        sys.exit()


def fork_and_return(seconds):
    if not os.fork():
        job(seconds)


def shell(_):
    return subprocess.check_output(["echo", "hello"], text=True)


def use_children(_):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as children:
        said = children.submit(shell, 0).result()
    (child := Process(target=time.sleep, args=(60,))).start()
    time.sleep(0.3)
    child.terminate()
    child.join()
    return {"said": [said, shell(0)], "status": child.exitcode}


def leak(megabytes):
    kept.append(b"x" * int(megabytes * 2**20))
    return common.identity()


def leak_files(_):
    with suppress(OSError):
        while True:
            kept.append(os.dup(1))
    return common.identity()


def count(_):
    kept.append(Counter(f"counter_{len(kept)}", "Made on first use", ["long"]))
    for number in range(300):
        kept[-1].labels(f"{number:0999}").inc()


signal.signal(signal.SIGUSR2, lambda *_: leak(200))
