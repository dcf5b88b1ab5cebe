"""Every process stops for longer than its timeouts, and then goes on."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from headroom_runtime.admission.limits import Limits
from headroom_runtime.admission.pools import Handler
from headroom_runtime.telemetry import freezes
from headroom_runtime.worker.health.stuck import StuckWatch
from tests.support.serving import is_running, wait_for

WAIT_TO_START = """
import os, time
open(f"importing-{os.getpid()}", "w").close()
while not os.path.exists("go-on"):
    time.sleep(0.02)
"""
BLOCKING_APP = """
import ctypes, flask
app = flask.Flask(__name__)
app.post("/block")(lambda: ctypes.PyDLL(None).sleep(3600))
"""
TIMEOUT = 5


def freeze(serve, seconds):
    """The watchers resume first, which is the worst order."""
    processes = serve.tree()
    for process in processes:
        process.suspend()
    try:
        time.sleep(seconds)
    finally:
        for process in processes:
            process.resume()
            time.sleep(0.05)


def complaints(serve):
    return [line["message"] for line in serve.logs() if line["level"] != "info"]


@pytest.mark.threads
def test_the_same_processes_go_on(serve):
    processes = serve.start(GUNICORN_CMD_ARGS=f"--timeout={TIMEOUT}").tree()
    freeze(serve, TIMEOUT + 1)
    time.sleep(1.5)  # the master looks every second
    assert serve.get("/work").status == 200
    assert serve.tree() == processes
    assert complaints(serve) == []


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_worker_that_is_really_blocked_is_still_killed(serve):
    serve.release(1, BLOCKING_APP)
    serve.start(GUNICORN_CMD_ARGS=f"--timeout={TIMEOUT}", APP_MODULE="release:app")
    workers = serve.family("gunicorn")[1:]
    with ThreadPoolExecutor() as pool:
        pool.submit(serve.post, "/block", "")
        time.sleep(0.5)
        freeze(serve, 3)
        wait_for(lambda: sum(map(is_running, workers)) == 1)
    assert len(wait_for(lambda: serve.logged("WORKER TIMEOUT"))) == 1


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_start_goes_on(serve):
    serve.release(1, WAIT_TO_START)
    serve.launch(START_TIMEOUT="14s", WEB_CONCURRENCY=1)
    wait_for(lambda: list(serve.folder.glob("importing-*")))
    freeze(serve, 20)  # `serve` itself allows 5 s more
    time.sleep(1.5)
    (serve.folder / "go-on").touch()
    wait_for(serve.is_up)
    assert complaints(serve) == []


@pytest.fixture
def clocks(monkeypatch):
    clocks = SimpleNamespace(now=0.0, cpu=0.0)
    monkeypatch.setattr(freezes, "monotonic", lambda: clocks.now)
    monkeypatch.setattr(freezes, "process_time", lambda: clocks.cpu)
    return clocks


@pytest.mark.parametrize(("passed", "computed", "lost"), [(1.2, 0, 0), (71, 0, 70), (71, 70, 0)])
def test_only_a_long_gap_in_which_nothing_ran_is_a_freeze(clocks, passed, computed, lost):
    watch = freezes.Freezes(every=1)
    clocks.now, clocks.cpu = passed, computed
    assert [watch.since_last_look(), watch.since_last_look()] == [lost, 0]


def test_a_frozen_handler_is_not_stuck_until_it_has_had_its_time(clocks):
    handler, limits = Handler(), Limits(1)
    handler.has_client = lambda: False
    assert limits.begin(handler)
    watch = StuckWatch(limits, stuck_after=10)

    def is_stuck_after(seconds):
        clocks.now += seconds
        return bool(watch.look(clocks.now))

    assert not is_stuck_after(1) and not is_stuck_after(70)
    assert [is_stuck_after(1) for _ in range(10)] == [False] * 9 + [True]
