"""A reply is timed to its end and an event stream by its events, however they are read."""

import pytest

from headroom.engine.streams.events import events_of

READERS = {
    "whole": "self.client.get(URL, name='it')",
    "unread": "self.client.get(URL, name='it', stream=True)",
    "in_a_block": """with self.client.get(URL, name='it', stream=True, catch_response=True) as r:
                    r.content""",
    "in_pieces": """for piece in self.client.get(URL, name='it', stream=True).iter_content(4):
                    pass""",
    "late": """reply = self.client.get(URL, name='it', stream=True)
                time.sleep(0.8)
                reply.content""",
}
CASES = {
    "slow_body": "events=2&every=0.5&type=text/plain",
    "late_event": "events=1&first=0.5",
    "late_line": "events=1&first=0.5&type=application/x-ndjson&gzip=1",
    "long": "events=6&every=0.1",
    "cut": "events=1&cut=1",
    "cut_body": "events=1&cut=1&type=text/plain",
}


def test_every_way_of_reading_gets_the_same_answer(headroom, server, user_class):
    tasks = "".join(
        f"""
            @task
            def {reader}_{case}(self):
                URL = "/?{query}"
                {source.replace("'it'", repr(f"{case} {reader}"))}
        """
        for reader, source in READERS.items()
        for case, query in CASES.items()
    )
    file = headroom.locustfile(f"\n        import time\n        class Reader({user_class}):{tasks}")
    run = headroom.quick(server.url, "-f", file, "--rate=150", "--duration=4s")

    assert (run.status, len(run.routes)) == (1, len(READERS) * len(CASES))
    for name, route in run.routes.items():
        case = name.split()[1]
        if case.startswith("cut"):
            assert route["failures"] == route["requests"], name
        else:
            assert not route["failures"], name
            assert (route["latency_ms"]["p50"] >= 495) == (case != "long"), name
        assert (route["stream"] is None) == case.endswith("body"), name
    # The client has its own words for a plain body that it was reading.
    messages = {e["message"] for e in run.result["errors"] if e["route"] != "GET cut_body whole"}
    assert messages == {f"the {what} was cut off before its end" for what in ("stream", "reply")}


def test_an_endless_stream_is_held_open_and_passes(headroom, server, user_class):
    file = headroom.locustfile(f"""
        class Visitor({user_class}):
            tasks = [
                lambda user: user.client.get("/"),
                lambda user: user.client.get("/?events=inf&every=0.2", name="feed"),
            ]
    """)
    run = headroom.quick(server.url, "-f", file, "--warmup=1s", "--timeout=2s", "--duration=3s")

    feed = run.routes["GET feed"]
    assert (run.status, run.result["requests"], run.result["failures"]) == (0, 150, 0)
    assert feed["stream"]["open"] > feed["requests"] and feed["stream"]["gap_ms"] >= 150
    assert feed["stream"]["first_event_ms"] == feed["latency_ms"]["p99"]
    assert "open at once" in run.out


def test_a_reader_that_has_had_enough_hangs_up(headroom, server, user_class):
    file = headroom.locustfile(f"""
        class Visitor({user_class}):
            @task
            def peek(self):
                next(self.client.get("/?events=inf", stream=True).iter_content(4))
    """)
    run = headroom.quick(server.url, "-f", file, "--duration=4s")

    assert run.status == 0 and run.routes["GET /?events=***"]["stream"]["open"] < 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-gap=300ms"], "the stream had no event for over 0.3 s"),
        (["--timeout=1s"], "the stream was silent for 1 s; see --max-gap"),
        (["--reject=data: 1"], 'the body contains "data: 1"'),
        (["--timeout=1s", "--max-gap=30s"], None),
    ],
)
def test_a_plain_url_is_judged_by_its_gaps_and_its_text(headroom, server, flags, message):
    run = headroom.quick(f"{server.url}/?events=2&every=1.6", "--duration=3s", *flags)

    assert [error["message"] for error in run.result["errors"]] == ([message] if message else [])
    assert (run.status, run.result["requests"]) == (1 if message else 0, 150)


def test_a_stream_from_the_warm_up_that_is_cut_during_the_run_fails_it(headroom, server):
    url = f"{server.url}/?events=2&every=2&cut=1"
    run = headroom.quick(url, "--warmup=2s", "--duration=1s")

    assert run.status == 1 and run.result["failures"] > 10


@pytest.mark.parametrize(
    ("kind", "pieces", "expected"),
    [
        ("text/event-stream", [b": pi", b"ng data: no\n\n", b"retry: 5\n\n"], [0, 0, 0]),
        ("Text/Event-Stream; charset=utf-8", [b"da", b"ta: a long line", b"\r\n\r\n"], [0, 0, 1]),
        ("text/event-stream", [b"\xef\xbb\xbfdata: 1\n\n", b"id: 1\ndata\n\n"], [1, 1]),
        ("application/jsonl", [b"\n", b'{"a":', b"1}\n{", b"}\n"], [0, 0, 1, 1]),
    ],
)
def test_an_event_is_a_whole_line_that_is_no_comment(kind, pieces, expected):
    events = events_of(kind, has_length=False)

    assert [events.is_in(piece) for piece in pieces] == expected
    assert events_of(kind, has_length=True) is events_of("text/plain", False) is None
