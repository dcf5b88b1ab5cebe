"""The shared client, inside a real service."""

import asyncio
import time
from collections import Counter

import pytest

from tests.support.projects import libraries
from tests.support.serving import burst, wait_for
from tests.support.stubs import Stub
from tests.support.traffic import Traffic


@pytest.mark.threads
def test_a_slow_or_dead_downstream_harms_no_other_route(serve, framework):
    serve.start(APP_MODULE=f"{framework}_calls:app", WEB_CONCURRENCY=1, REQUEST_TIMEOUT="3s")
    routes = ["/relay", "/relay-on-a-thread"][: 1 + (framework == "fastapi")]
    with Stub() as slow, Stub(lambda request: request.reply(503)) as dead:
        assert serve.get(f"/relay?url={slow.url}", {"X-Request-ID": "abc"}).status == 200
        assert slow.calls.pop().headers["X-Request-ID"].startswith("abc.")

        slow.answer = slow.hang
        for route in routes:  # its own timeout of 5 s would end in nginx's 504
            assert serve.get(f"{route}?url={slow.url}").json() == {"error": "ReadTimeout"}

        for downstream in (slow, dead):
            downstream.calls.clear()
            paths = [f"{route}?url={downstream.url}" for route in routes] * (300 // len(routes))
            with Traffic(serve.port, clients=2, gap=0.02) as others:
                statuses = Counter(asyncio.run(burst(serve.port, paths, over=2)))
            assert others.failures == []
            assert statuses[502 if downstream is slow else 200] > 0
            assert 0 < len(downstream.calls) <= 1.1 * 300
        retried = serve.metric("outbound_retries_total", host=dead.host)
        assert 0 < retried <= 30
        name = "outbound_request_duration_seconds_count"
        assert serve.metric(name, host=dead.host, status="503") == len(dead.calls)


@pytest.mark.threads
@pytest.mark.parametrize("framework", ["flask", "threads"], indirect=True)
def test_the_deadline_spares_a_thread_that_has_a_copy_of_the_requests_context(serve):
    own, background = serve.start(APP_MODULE="flask_calls:app").get("/time-allowed").json()
    assert own < 30 and background == 600


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_task_that_outlives_its_request_is_not_cut_at_that_ones_deadline(serve):
    serve.start(APP_MODULE="fastapi_calls:app", WEB_CONCURRENCY=1, REQUEST_TIMEOUT="3s")
    with Stub(lambda request: (time.sleep(4), request.reply())) as slow:
        assert serve.get(f"/start-a-call?url={slow.url}").status == 200
        assert wait_for(lambda: serve.lines_of("outcomes")) == ["200"]


@pytest.mark.threads
@pytest.mark.parametrize("framework", ["flask", "threads"], indirect=True)
def test_an_async_view_leaves_no_connection_open_and_has_the_deadline(serve, shared_folder):
    settings = {"PYTHONPATH": libraries(shared_folder), "REQUEST_TIMEOUT": "3s"}  # for asgiref
    serve.start(APP_MODULE="flask_calls:app", WEB_CONCURRENCY=1, **settings)
    worker = serve.family("gunicorn")[1]
    with Stub() as other:
        for _ in range(10):
            assert serve.get(f"/relay-async?url={other.url}").json() == {"status": 200}
        wait_for(lambda: not worker.net_connections("tcp"), 10)
        other.answer = other.hang
        assert serve.get(f"/relay-async?url={other.url}").json() == {"error": "ReadTimeout"}
