from time import time
from types import SimpleNamespace

import pytest

from headroom_runtime.admission.limits import Limits
from headroom_runtime.worker.health.stuck import StuckWatch
from headroom_runtime.worker.proxy.event_stream import Stream
from headroom_runtime.worker.proxy.heads import make_head
from headroom_runtime.worker.request import Request
from headroom_runtime.worker.streams.drain import share_of_drain


@pytest.mark.parametrize(
    ("data", "is_event"),
    [
        (b"data: 1\n\n", True),
        (b'{"token":"a"}\n', True),
        (b": ping\r\n\r\nevent: a\r\n", True),
        (b": ping\n\n", False),
        (b"retry: 500\n\n", False),
        (b"\n", False),
    ],
)
def test_a_heartbeat_is_activity_but_no_event(data, is_event):
    stream = Stream(began=1, active_at=1)
    stream.note(data, 2)
    assert (stream.active_at, stream.first_event_at) == (2, 2 if is_event else None)


@pytest.mark.parametrize(
    ("method", "age", "size", "longest_finished", "share"),
    [
        ("GET", 20, 100, 0, 1 / 3),
        ("GET", 20, 100, 15, 1),  # its route gives answers of about that length
        ("GET", 40, 100, 15, 1 / 3),
        ("POST", 200, 100, 0, 1),
        ("POST", 400, 100, 0, 0),
        ("GET", 400, 100, 250, 0),
        ("GET", 400, 10**8, 0, 1),  # an export
    ],
)
def test_the_share_of_a_drain(method, age, size, longest_finished, share):
    assert share_of_drain(Stream(0, 0, size=size), age, method, longest_finished) == share


@pytest.mark.parametrize(
    ("method", "kind", "more", "expected"),
    [
        ("GET", b"Text/Event-Stream; charset=utf-8", [], True),
        ("POST", b"application/x-ndjson", [], True),
        ("GET", b"application/jsonl", [], True),
        ("GET", b"application/json", [], False),
        ("HEAD", b"text/event-stream", [], False),
        ("GET", b"application/x-ndjson", [(b"content-length", b"9")], False),
    ],
)
def test_which_replies_are_event_streams(method, kind, more, expected):
    head = make_head(method, b"200 OK", [(b"Content-Type", kind), *more])
    assert head.is_event_stream == expected


@pytest.mark.parametrize(("silent_for", "is_stuck"), [(60, False), (600, True)])
def test_a_stream_whose_client_has_left_is_not_stuck_while_it_may_be_thinking(silent_for, is_stuck):
    request, limits = Request(), Limits(max_in_flight=1)
    request.state = SimpleNamespace(plan=SimpleNamespace(stream_timeout=300))
    request.stream, request.has_client = Stream(0, time() - silent_for), lambda: False
    assert limits.begin(request)
    watch = StuckWatch(limits, stuck_after=30)
    assert [bool(watch.look(now)) for now in (0, 31)] == [False, is_stuck]
