import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.serving import is_running, wait_for
from tests.support.traffic import Traffic, assert_each_post_ran_once, posts_run


def test_killing_a_worker_loses_only_what_it_held(serve):
    # Its replacement takes longer to start than a request may queue.
    serve.release(1, "import os, time; time.sleep(3 * os.path.exists('posts'))")
    victim = serve.start().family("gunicorn")[1]
    known = {process.pid for process in serve.family("gunicorn")}
    with Traffic(serve.port, "/work?wait=0.05") as traffic:
        traffic.let_run(50)
        victim.kill()
        victim.wait(10)
        dead = time.monotonic()
        wait_for(lambda: traffic.exchanges[-1].body.get("pid", victim.pid) not in known)
    elsewhere = {number for number, pid in posts_run(serve) if pid != victim.pid}
    unanswered = [lost for lost in traffic.failures if lost.status != "IncompleteRead"]
    assert {(lost.method, lost.status) for lost in unanswered} <= {("POST", 502)}
    for lost in traffic.failures:
        assert lost.sent < dead and lost.id not in elsewhere
    assert_each_post_ran_once(serve, traffic)
    wait_for(lambda: serve.metric("http_requests_in_flight") == 0)
    wait_for(lambda: serve.metric("proxy_errors_total", status="502") == len(unanswered))


@pytest.mark.parametrize("name", ["gunicorn", "nginx"])
@pytest.mark.either_framework
def test_service_comes_back_after_a_master_is_killed(serve, name):
    master, *orphans = serve.start().family(name)
    with Traffic(serve.port, gap=0.05) as traffic:
        master.kill()
        wait_for(lambda: not any(map(is_running, orphans)))
        gone = time.monotonic()
        wait_for(lambda: any(e.sent > gone and e.status == 200 for e in traffic.exchanges))
    assert {serve.get("/work").status for _ in range(40)} == {200}
    assert_each_post_ran_once(serve, traffic)
    wait_for(lambda: len(serve.family(name)) == len(orphans) + 1)
    assert serve.stop() == 0
    assert not serve.leftovers()


@pytest.mark.either_framework
def test_killing_serve_leaves_nothing_behind(serve):
    serve.start()
    with Traffic(serve.port):
        serve.process.kill()
        wait_for(lambda: not serve.is_listening())
    wait_for(lambda: not serve.leftovers() and not list(serve.temp.iterdir()))


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_losing_supervisord_ends_serve_with_exit_1(serve):
    serve.start().family("nginx")[0].parent().kill()
    assert serve.process.wait(20) == 1
    assert not serve.leftovers()


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_master_that_keeps_dying_ends_serve_with_exit_1(serve):
    def kill_nginx_until_serve_ends():
        with suppress(Exception):  # it may end at any moment
            if serve.is_listening():
                time.sleep(0.45)
                master = serve.family("nginx")[0]
                time.sleep(0.25)  # long enough to be seen only if `serve` is looking often
                master.kill()
        return serve.process.poll() is not None

    serve.start()
    wait_for(kill_nginx_until_serve_ends, 60)
    assert serve.process.returncode == 1
    assert serve.logged("nginx ended 6 times within a minute")
    assert serve.leftovers() == []


@pytest.mark.either_framework
def test_when_no_worker_is_left_and_none_can_start_serve_exits_1(serve):
    serve.start().release(2, "raise ValueError('gone bad')")
    for worker in serve.family("gunicorn")[1:]:
        worker.kill()
    assert serve.process.wait(30) == 1
    assert serve.logged("ValueError: gone bad")


def test_a_hung_handler_gets_504_once_and_a_blocking_one_is_logged_with_its_stack(serve):
    serve.start(REQUEST_TIMEOUT="3s")
    with Traffic(serve.port) as traffic:
        reply = serve.get("/work?wait=600")
    assert traffic.failures == []
    assert reply.status == 504
    assert reply.json()["request_id"] == reply.headers["X-Request-ID"]
    assert serve.metric("http_requests_in_flight") == 1  # it was not tried on a second worker
    wait_for(lambda: serve.metric("proxy_errors_total", status="504") == 1)

    with ThreadPoolExecutor() as pool:
        pool.submit(serve.get, "/work?block=4")
        line = wait_for(lambda: serve.logged("hog_the_loop"))[0]
        assert serve.get("/healthz").status == 200  # the other worker answers
    assert "blocked" in line["message"]


def test_a_handler_that_raises_fails_no_other_request(serve):
    serve.start()
    with Traffic(serve.port, gap=0) as traffic, Traffic(serve.port, "/crash", 2) as crashes:
        crashes.let_run(200)
    assert traffic.failures == []
    assert {exchange.status for exchange in crashes.exchanges} == {500}
    line = wait_for(lambda: serve.logged("a crash in the handler"))[0]
    assert line["level"] == "error" and line["request_id"] and "Traceback" in line["exception"]


def test_an_exception_outside_any_framework_is_a_json_500(serve, framework):
    reply = serve.start(APP_MODULE=f"{framework}_app:bare").get("/")
    assert reply.status == 500
    assert reply.json() == {
        "detail": "Internal server error",
        "request_id": reply.headers["X-Request-ID"],
    }
    wait_for(lambda: serve.logged("a crash outside any framework"))
    wait_for(lambda: serve.metric("proxy_errors_total", status="500") == 1)
    assert serve.metric("http_request_duration_seconds_count") == 0
