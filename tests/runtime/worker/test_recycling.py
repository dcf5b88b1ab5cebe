"""A worn worker is replaced: one at a time, after its successor has started, and with no loss."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.serving import is_running, wait_for
from tests.support.traffic import Traffic, assert_each_post_ran_once


@pytest.fixture
def serve(serve, framework):
    serve.environ["APP_MODULE"] = f"{framework}_harm:app"
    return serve


def workers(serve):
    return {process.pid for process in serve.family("gunicorn")[1:]}


def count_until_all_are_replaced(serve, old):
    """How many workers there were at each look."""
    counts = set()

    def look():
        counts.add(len(now := workers(serve)))
        return not now & old

    wait_for(look, 90)
    return counts


@pytest.mark.either_framework
def test_leaking_workers_are_replaced_one_at_a_time_with_no_failed_request(serve):
    # On a busy machine, the leak itself holds a worker up for seconds.
    old = workers(serve.start(MAX_WORKER_MEMORY="200m", WEB_CONCURRENCY=3, MAX_QUEUE_TIME=0))
    with Traffic(serve.port, "/work?wait=0.05") as traffic:
        for pid in old:
            os.kill(pid, signal.SIGUSR2)  # harm.py makes it leak
        assert count_until_all_are_replaced(serve, old) <= {3, 4}
    assert traffic.failures == []
    assert_each_post_ran_once(serve, traffic)
    assert len(serve.logged("above MAX_WORKER_MEMORY")) == 3
    assert not serve.logged('"level":"error"')
    wait_for(lambda: len(workers(serve)) == 3)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.either_framework
def test_max_requests_is_honoured_with_no_loss(serve, count):
    old = workers(serve.start(GUNICORN_CMD_ARGS="--max-requests 40", WEB_CONCURRENCY=count))
    with Traffic(serve.port) as traffic:
        assert count_until_all_are_replaced(serve, old) <= {count, count + 1}
        assert count_until_all_are_replaced(serve, workers(serve)) <= {count, count + 1}
    assert traffic.failures == []
    assert_each_post_ran_once(serve, traffic)
    assert serve.stop() == 0
    assert {line["level"] for line in serve.logs()} == {"info"}


@pytest.mark.either_framework
def test_a_worn_worker_stays_if_its_successor_cannot_start(serve):
    old = workers(serve.start(MAX_WORKER_MEMORY="200m", WEB_CONCURRENCY=1))
    serve.release(2, "raise ValueError('gone bad')")
    with Traffic(serve.port) as traffic:
        serve.get("/do/leak?n=200")
        wait_for(lambda: serve.logged("successor did not start"))
        traffic.let_run(100)
    assert traffic.failures == [] and workers(serve) == old


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_limit_below_a_new_workers_size_and_settings_without_effect_are_named(serve):
    options = {"MAX_WORKER_MEMORY": "5m", "GUNICORN_CMD_ARGS": "--threads 4 --keep-alive 9"}
    old = workers(serve.start(**options))
    with Traffic(serve.port) as traffic:
        traffic.let_run(300)
    assert serve.logged("but a new worker already takes") and workers(serve) == old
    named = [line["message"].split()[1] for line in serve.logged("has no effect")]
    assert named == ["keepalive", "threads"]


def test_a_worker_with_no_descriptors_left_does_not_spin_and_is_replaced(serve):
    serve.start(WEB_CONCURRENCY=1, MAX_QUEUE_TIME=0, before=["prlimit", "--nofile=1024"])
    leaker = serve.get("/do/leak_files").json()["pid"]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(serve.get, ["/work?wait=0.1"] * 4))
    assert {reply.status for reply in replies} == {200}
    wait_for(lambda: serve.get("/work").json()["pid"] != leaker)
    assert serve.logged("no file descriptors left")
    assert len(serve.logged("Too many open files")) < 200


@pytest.mark.either_framework
def test_a_stop_reaches_a_worker_that_has_only_just_been_forked(serve):
    old = workers(serve.start())
    # After a failed start, the next worker pauses before it handles signals.
    (next(serve.temp.glob("*/live")) / "boot-failed").touch()
    os.kill(min(old), signal.SIGKILL)
    (pid,) = wait_for(lambda: workers(serve) - old, every=0.01)
    (new := psutil.Process(pid)).terminate()  # as the master does when it stops
    wait_for(lambda: not is_running(new), 20)
