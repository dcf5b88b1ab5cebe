"""`headroom peak` with the real wrk, which by itself exits 0 on every fault here."""

import signal

import psutil
import pytest

SHORT = ("--connections=4", "--duration=1s")


def test_a_healthy_server_passes_and_gets_the_headers(headroom, server):
    awkward = '"]] %s \\'
    url = server.url.replace("://", "://ann:secret-word@")
    run = headroom(
        "peak", url, *SHORT, "--timeout=9s", "-H", f"X-Key: {awkward}", "--expect", '{"hello'
    )

    seen = server.seen()
    assert (run.status, run.result["failures"]) == (0, 0)
    assert 0 <= len(seen["times"]) - run.result["requests"] <= 4
    assert seen["headers"]["x-key"] == awkward
    assert seen["headers"]["authorization"] == "Basic YW5uOnNlY3JldC13b3Jk"
    assert "not comparable" in run.out
    assert "secret-word" not in run.out + str(run.result)


@pytest.mark.parametrize(
    ("query", "options", "reason", "some_succeed"),
    [
        ("status=500", "", "status", False),
        ("status=302", "", "status", False),
        ("", "--expect=h.llo", "body", False),
        ("drop=10", "", "connection", True),
        ("hang=0", "", "no_answer", False),
        ("delay=3", "--duration=4s", "timeout", False),
        ("hang=0.5", "--duration=5s --timeout=1s", "no_answer", True),
    ],
)
def test_a_fault_fails_it(headroom, server, query, options, reason, some_succeed):
    run = headroom("peak", f"{server.url}/?{query}", *SHORT, *options.split())

    assert run.status == 1
    assert reason in run.reasons
    assert run.result["failures"] > 0
    assert (run.result["failures"] < run.result["requests"]) == some_succeed
    assert (run.result["latency_ms"] is not None) == some_succeed


def test_connections_that_hang_while_others_are_served_earn_a_warning(headroom, server):
    url = f"{server.url}/?stuck=18&delay=0.05"
    options = ("--connections=20", "--duration=2s")

    assert "idle_connections" in headroom("peak", url, *options).warnings
    assert "idle_connections" not in headroom("peak", url, *options).warnings


def test_an_interrupt_leaves_a_partial_result_and_no_wrk(headroom, server):
    command = headroom.start(
        "peak", f"{server.url}/?delay=0.01", "--connections=4", "--duration=5m"
    )
    server.wait_for_requests(20)
    (wrk,) = psutil.Process(command.pid).children()
    command.send_signal(signal.SIGINT)
    run = headroom.finish(command)

    assert (run.status, run.reasons, wrk.is_running()) == (130, ["interrupted"], False)
    assert run.result["requests"] > 0


def test_a_missing_wrk_is_named(headroom, server):
    run = headroom("peak", server.url, env={"PATH": str(headroom.folder)})

    assert run.status == 2
    assert "wrk is not installed" in run.err
