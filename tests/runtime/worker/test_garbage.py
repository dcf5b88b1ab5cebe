"""A worker keeps no memory that it does not need, such as what failed requests leave behind."""

import gc

import pytest

from headroom_runtime.worker.health import garbage
from headroom_runtime.worker.health.garbage import MOST_BYTES_LEFT, Garbage
from tests.support.serving import wait_for


@pytest.mark.threads
def test_what_failed_requests_held_is_freed(serve, framework):
    serve.start(APP_MODULE=f"{framework}_harm:app", WEB_CONCURRENCY=1)

    def fail(body):
        """Gives the numbers of the requests whose frames still exist."""
        return serve.post("/do/leave_a_cycle", body).json()["left"]

    # Python's own thresholds let 700 objects pile up in the youngest generation, and each of the
    # others holds what ten collections found in use. A request leaves at least ten objects.
    assert max(len(fail(b"")) for _ in range(300)) < 100

    serve.post("/do/stop_automatic_collections", b"")
    first = max(fail(bytes(MOST_BYTES_LEFT)))
    wait_for(lambda: first not in fail(bytes(MOST_BYTES_LEFT)))


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_the_search_for_schedulers_does_not_parse_the_frameworks_router(serve):
    """The syntax tree of FastAPI's router alone would leave a worker half as large again."""
    serve.start(APP_MODULE="fastapi_harm:app", WEB_CONCURRENCY=1)
    files = serve.get("/do/sources_read").json()["files"]
    assert not [file for file in files if file.endswith("/routing.py")]


@pytest.mark.threads
@pytest.mark.parametrize("framework", ["threads"], indirect=True)
@pytest.mark.parametrize(("given", "used"), [("", "2"), ("7", "7")])
def test_threads_share_two_heaps_unless_the_user_says_otherwise(serve, given, used):
    worker = serve.start(WEB_CONCURRENCY=1, MALLOC_ARENA_MAX=given).family("gunicorn")[1]
    assert worker.environ()["MALLOC_ARENA_MAX"] == used


class Request:
    pass


@pytest.fixture
def collections(monkeypatch):
    """Each takes 1 ms on a clock that the test moves."""

    class Collections:
        count, now = 0, 0.0

        def collect(self):
            self.count, self.now = self.count + 1, self.now + 0.001
            gc.collect()

    made = Collections()
    monkeypatch.setattr(garbage, "gc", made)
    monkeypatch.setattr(garbage, "monotonic", lambda: made.now)
    return made


def test_requests_that_leave_nothing_cost_no_collection(collections):
    watched = Garbage()
    for _ in range(100):
        watched.note(Request(), MOST_BYTES_LEFT)
    assert collections.count == 0


def test_requests_that_the_app_keeps_cost_few_collections(collections):
    watched, kept = Garbage(), [Request() for _ in range(1000)]
    for request in kept:
        collections.now += 0.01
        watched.note(request, MOST_BYTES_LEFT)
    assert 0 < collections.count < 20
