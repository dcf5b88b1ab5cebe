"""No request harms another. differential/ tries many more sequences."""

import http.client
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.serving import Serve, is_running, request, wait_for
from tests.support.traffic import Traffic


@pytest.fixture
def serve(serve, framework):
    serve.environ["APP_MODULE"] = f"{framework}_harm:app"
    return serve


@pytest.fixture(scope="module")
def shared(project, framework, tmp_path_factory):
    serve = Serve(project, framework, tmp_path_factory.mktemp("harm"))
    yield serve.start(APP_MODULE=f"{framework}_harm:app", WEB_CONCURRENCY=1)
    serve.close()


@pytest.fixture
def one_worker(shared):
    """So that each request meets the connection that the last one used."""
    (shared.folder / "notes").write_text("")
    workers = shared.family("gunicorn")[:2]
    yield shared
    assert shared.family("gunicorn")[:2] == workers


def warm(serve):
    with ThreadPoolExecutor(20) as pool:
        assert {reply.status for reply in pool.map(serve.get, ["/work?wait=0.2"] * 20)} == {200}


def lines_of_request(serve, reply):
    """Once its access line is there."""
    identity = reply.headers["X-Request-ID"]
    wait_for(lambda: [line for line in serve.logged(identity) if line["logger"] == "access"])
    return [line for line in serve.logged(identity) if line["logger"] != "access"]


@pytest.mark.threads
def test_nothing_that_one_request_sets_is_seen_by_the_next(one_worker):
    """Each is set alone, as any one of them may be what makes a greenlet unfit for more use."""
    for way in ("variable", "local", "tree", "attribute", "weak", "timeout") * 2:
        assert one_worker.get(f"/me?way={way}", {"X-User": "alice"}).body == b"alice"
        assert one_worker.get("/me").body == b"anonymous"


@pytest.mark.parametrize(
    "kind", ["exit", "interrupt", "base", "timeout", "cancel", "exit-in-child"]
)
@pytest.mark.threads
def test_whatever_a_handler_raises_is_one_run_one_500_and_one_traceback(one_worker, kind):
    warm(one_worker)
    reply = request(one_worker.port, "DELETE", f"/raise/{kind}")
    assert reply.status == 500
    assert one_worker.lines_of("notes") == [kind]
    (line,) = wait_for(lambda: lines_of_request(one_worker, reply))
    assert "Traceback" in line["exception"]


@pytest.mark.threads
def test_a_reply_shorter_than_it_said_is_cut_off_and_logged(one_worker):
    with pytest.raises(http.client.HTTPException):  # not the client's timeout
        one_worker.get("/short")
    assert wait_for(lambda: one_worker.logged("Content-Length"))[0]["level"] == "error"
    assert one_worker.lines_of("notes") == ["short"]


@pytest.mark.parametrize("way", ["hook", "stream", "task"])
@pytest.mark.threads
def test_work_after_a_reply_holds_up_no_other_request_and_is_not_cancelled(one_worker, way):
    assert one_worker.post(f"/after/{way}?n=2.5", b"").body == b"done"
    assert one_worker.post("/do/order", b"").status == 200
    wait_for(lambda: one_worker.lines_of("notes") == ["order", "job"], 10)


@pytest.mark.parametrize("deed", ["process", "bare_fork", "fork_and_return"])
@pytest.mark.threads
def test_a_forked_child_serves_nothing_and_repeats_nothing(one_worker, deed):
    _, worker = one_worker.family("gunicorn")[:2]
    with ThreadPoolExecutor() as pool, Traffic(one_worker.port) as traffic:
        order = pool.submit(one_worker.post, "/do/order?wait=1", b"")
        time.sleep(0.3)
        assert one_worker.post(f"/do/{deed}?n=1.5", b"").status == 200
        wait_for(lambda: "job" in one_worker.lines_of("notes"))
    assert order.result().status == 200
    assert sorted(one_worker.lines_of("notes")) == ["job", "order"]
    assert traffic.failures == []
    assert {exchange.body["pid"] for exchange in traffic.exchanges} == {worker.pid}
    wait_for(lambda: len(one_worker.family("gunicorn")) == 2)
    wait_for(lambda: one_worker.metric("http_requests_in_flight") == 0)


def test_a_forked_child_does_not_run_a_request_that_was_next_in_turn(one_worker):
    # The first holds up an asyncio loop, so that the others wake in one turn of it.
    paths = ["/do/job?wait=0.3&n=1", "/do/fork_and_return?wait=0.6", "/do/order?wait=0.9"]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda path: one_worker.post(path, b""), paths))
    wait_for(lambda: len(one_worker.family("gunicorn")) == 2)
    assert [reply.status for reply in replies] == [200] * 3
    assert sorted(one_worker.lines_of("notes")) == ["job", "job", "order"]


@pytest.mark.threads
def test_child_processes_can_be_used_and_ended(one_worker):
    answer = one_worker.get("/do/use_children").json()
    assert answer == {"said": ["hello\n"] * 2, "status": -signal.SIGTERM}


@pytest.mark.either_framework
def test_a_forked_child_does_not_hide_its_workers_death(serve):
    _, worker = serve.start(WEB_CONCURRENCY=1).family("gunicorn")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(serve.post, "/work?wait=600", b"1")
        wait_for(lambda: serve.lines_of("posts"))
        serve.post("/do/process?n=600", b"")
        worker.kill()
        assert held.result(10).status == 502
    assert serve.get("/work").status == 200
    wait_for(lambda: serve.metric("http_requests_in_flight") == 0)


@pytest.mark.threads
def test_a_fatal_request_runs_twice_at_most_and_loses_no_other_get(serve):
    serve.start(WEB_CONCURRENCY=4)
    chosen_id = {"X-Request-ID": "same"}
    for method, headers, runs in (("GET", {}, 2), ("PUT", chosen_id, 2), ("POST", chosen_id, 1)):
        wait_for(lambda: len(list(serve.temp.glob("*/live/pid*.sock"))) == 4)
        (serve.folder / "notes").write_text("")
        warm(serve)
        with Traffic(serve.port, "/work?wait=0.05", clients=12) as traffic:
            reply = request(serve.port, method, "/do/fatal", headers=headers)
            traffic.let_run(50)
        assert (reply.status, serve.lines_of("notes")) == (502, ["fatal"] * runs)
        assert {lost.method for lost in traffic.failures} <= {"POST"}
    assert len(serve.logged("/do/fatal was running in two workers that died")) == 2


def test_requests_that_share_an_id_are_not_taken_for_one(one_worker):
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(one_worker.get, ["/work?wait=0.3"] * 6, [{"X-Request-ID": "same"}] * 6)
    assert {reply.status for reply in replies} == {200}


@pytest.mark.threads
def test_a_slow_get_outlives_the_only_worker(serve):
    _, worker = serve.start(WEB_CONCURRENCY=1, MAX_QUEUE_TIME="1s").family("gunicorn")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(serve.get, "/work?wait=4")
        wait_for(lambda: serve.metric("http_requests_in_flight") == 1)
        time.sleep(1.1)
        worker.kill()
    assert reply.result().status == 200


@pytest.mark.either_framework
def test_a_segfault_is_logged_with_its_place(serve):
    assert serve.start().post("/do/segfault", b"").status == 502
    wait_for(lambda: serve.logged("in segfault"))


JOBS = ["/after/hook", "/after/stream", "/after/task", "/do/thread", "/do/executor", "/do/process"]


@pytest.mark.either_framework
def test_work_after_a_reply_gets_the_graceful_timeout_in_a_reload_and_in_a_stop(serve):
    """Each kind has a generation to itself, or waiting for one would hide the loss of another."""
    serve.start(WEB_CONCURRENCY=1)
    for number, path in enumerate([*JOBS, "/do/timer"], 1):
        old = serve.family("gunicorn")
        assert serve.post(f"{path}?n=4", b"").status == 200
        assert serve.post("/do/daemon?n=600", b"").status == 200  # not waited for
        serve.reload() if number <= len(JOBS) else serve.stop()
        wait_for(lambda old=old: not any(map(is_running, old)), 20)
        assert serve.lines_of("notes") == ["job"] * number, path
    assert {line["level"] for line in serve.logs()} == {"info"}


@pytest.mark.threads
def test_work_that_is_cut_off_is_logged_and_shutdown_code_still_runs(serve):
    serve.start(WEB_CONCURRENCY=1, GRACEFUL_TIMEOUT="1s")
    for path in JOBS:
        assert serve.post(f"{path}?n=600", b"").status == 200
    assert serve.stop() == 0
    cut = [line["message"].partition("cutting off ")[2] for line in serve.logged("cutting off")]
    for name in ("a request", "the thread Thread-", "the thread ThreadPool", "the process "):
        assert any(text.startswith(name) for text in cut), cut
    assert serve.on_threads or {"a task", "a greenlet"} & set(cut)
    assert any("in job" in line.get("stack", "") for line in serve.logged("cutting off"))
    assert len(serve.lines_of("shutdowns")) == 1
    assert not serve.logged("out of time") and not serve.leftovers()
