"""Reading a profile must not harm the worker."""

from itertools import islice
from urllib.request import urlopen

import pytest

# A collection that lets go of the GIL is rare, so this makes it the rule for the sampler's thread.
APP = """
import gc, threading, time

def let_others_run(*_):
    if threading.get_ident() not in [thread.ident for thread in threading.enumerate()]:
        time.sleep(0.001)

def descend(depth):
    return descend(depth - 1) if depth else (sum(range(20_000)), time.sleep(0))

def churn():
    gc.callbacks.append(let_others_run)
    gc.set_threshold(20)
    while True:
        descend(600)
        time.sleep(0.0005)

def app(environ, start_response):
    if environ["PATH_INFO"] == "/churn":
        threading.Thread(target=churn, daemon=True).start()
    start_response("200 OK", [])
    return [b"done"]
"""


@pytest.mark.threads
@pytest.mark.parametrize("framework", ["threads"], indirect=True)
def test_a_collection_while_another_threads_stack_is_read_does_not_crash_it(serve):
    (serve.folder / "own.py").write_text(APP)
    serve.start(APP_MODULE="own:app", WEB_CONCURRENCY="1")
    assert serve.get("/churn").status == 200

    with urlopen(f"http://127.0.0.1:{serve.metrics_port}/profile", timeout=30) as profile:
        lines = list(islice((line for line in profile if b'"worker":' in line), 8))

    assert "Segmentation fault" not in serve.log_file.read_text()
    assert any(b'"descend"' in line for line in lines)
