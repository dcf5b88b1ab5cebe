import pytest

from headroom_runtime.serve.monitoring.nginx_errors import (
    CROSSED_CLOSE,
    status_of_cut_off,
    without_secrets,
)

CONTEXT = (
    ', client: ::1, server: , request: "GET /a/b?x=SECRET", upstream: SECRET HTTP/1.1", '
    'upstream: "http://unix:/tmp/run/0.sock:/a/b?x=SECRET", host: "SECRET", '
    'referrer: "http://c/?SECRET, client: SECRET"'
)
KEPT = ', client: ::1, request: "GET /a/b", upstream: "http://unix:/tmp/run/0.sock"'
CAUSES = {
    "*1 upstream timed out (110: Connection timed out) while reading upstream": None,
    '*1 open() "/srv/a b" failed (2: No such file or directory)': None,
    '*1 limiting requests, excess: 5.1 by zone "login"': None,
    '*1 upstream sent invalid header: "Set-Cookie: "SECRET"\\x00..." while reading': (
        '*1 upstream sent invalid header: "..." while reading'
    ),
    '*1 user "SECRET": password mismatch': '*1 user "...": password mismatch',
    '*1 unsafe URI "/../f?SECRET" was detected': '*1 unsafe URI "/../f" was detected',
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_line_keeps_its_cause_and_path_and_no_secret_wherever_it_is_cut(cause):
    line = cause + CONTEXT
    assert without_secrets(line) == (CAUSES[cause] or cause) + KEPT
    assert [end for end in range(len(line)) if "SEC" in without_secrets(line[:end])] == []


@pytest.mark.parametrize(
    ("cause", "status"),
    [
        ("upstream timed out (110: Connection timed out) while reading upstream", "504"),
        ("upstream prematurely closed connection while sending to client", "502"),
        ("readv() failed (104: Connection reset by peer) while reading upstream", "502"),
        ("upstream timed out (110: Timed out) while reading response header from upstream", None),
        ("recv() failed (104: Connection reset) while proxying upgraded connection", None),
        ('open() "/*1 upstream timed out while reading upstream, " failed', None),
    ],
)
def test_only_a_failure_after_the_headers_is_a_cut_off(cause, status):
    assert status_of_cut_off(f"*7 {cause}{CONTEXT}") == status


def test_only_a_websockets_broken_pipe_is_no_error():
    cause = "*7 send() failed (32: Broken pipe) while"
    assert CROSSED_CLOSE.match(f"{cause} proxying upgraded connection{CONTEXT}")
    assert not CROSSED_CLOSE.match(f"{cause} sending request to upstream{CONTEXT}")
