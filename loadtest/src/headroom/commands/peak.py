"""`headroom peak`: the closed-loop ceiling, from wrk, with the checks that wrk lacks."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from headroom.analysis import verdict
from headroom.commands.check import common_conditions
from headroom.errors import CannotRun
from headroom.load import machine
from headroom.load.generator import timestamp
from headroom.options import interrupt
from headroom.options.settings import Settings
from headroom.report.progress import Progress
from headroom.result import Check, Error, ErrorKind, Latency, Limits, Note, Result, Route
from headroom.wire.text import Redactor, printable
from headroom.wire.urls import basic_credentials, masked_url, without_login

_CLOSED_LOOP = Note(
    "closed_loop",
    "these latencies are not comparable with those of `check`: each connection waits for its "
    "reply before it sends again, so they mostly show the queue that --connections makes",
)
_SPARE_FILES = 50
_MOST_THREADS = 4
_KINDS: dict[str, ErrorKind] = {"status": "status", "no_answer": "no_answer"}


class _Totals(msgspec.Struct):
    """What peak.lua prints."""

    seconds: float
    replies: int
    late: int
    socket_errors: int
    bad_status: int
    bad_body: int
    last_bad_status: int
    silence: float
    p50: float
    p95: float
    p99: float
    max: float
    mean: float


def peak(settings: Settings, progress: Progress) -> Result:
    url = settings.address or ""
    command = _command(url, settings)
    notes = machine.probe(url, settings.insecure)
    started_at = timestamp()
    totals = _run(command, _environment(url, settings), settings, progress)

    route = Redactor(url, settings.headers)(f"GET {urlsplit(url).path or '/'}")
    problems = _problems(totals, settings)
    figures = _figures(totals, settings)
    successes = figures["requests"] - figures["failures"]
    result = Result(
        command="peak",
        url=masked_url(url),
        started_at=started_at,
        duration_s=round(totals.seconds, 3),
        limits=Limits(max_errors=0.0),
        offered_rate=None,
        achieved_rate=round(successes / totals.seconds, 2) if successes else 0.0,
        routes=[Route(name=route, **figures)],
        errors=[Error(route, why, n, kind=_KINDS.get(code, "other")) for code, n, why in problems],
        warnings=[_CLOSED_LOOP, *notes, *_idle_connections(totals, settings)],
        conditions={
            "connections": f"{settings.connections:,}",
            **common_conditions(settings),
            "engine": "wrk",
        },
        **figures,
    )
    if interrupt.requested.is_set():
        checks = [verdict.cut_short("interrupted", interrupt.MESSAGE)]
    elif problems:
        checks = [Check(code, code, "fail", f"{n:,} requests: {why}") for code, n, why in problems]
    else:
        checks = [Check("errors", "errors", "pass", f"all {successes:,} replies were good")]
    verdict.conclude(result, checks)
    return result


def _unanswered(totals: _Totals, settings: Settings) -> int:
    """wrk says nothing of a reply that never comes. Lua's clock counts whole seconds."""
    hung = not totals.replies or totals.silence > settings.timeout + 1
    return settings.connections if hung else 0


def _problems(totals: _Totals, settings: Settings) -> list[tuple[str, int, str]]:
    possible = [
        ("status", totals.bad_status, f"a status other than 2xx, such as {totals.last_bad_status}"),
        ("body", totals.bad_body, "the body lacks the --expect text"),
        ("timeout", totals.late, f"the reply took over {settings.timeout:g} s"),
        ("connection", totals.socket_errors, "the connection failed"),
        ("no_answer", _unanswered(totals, settings), f"no answer for {totals.silence:.0f} s"),
    ]
    return [(code, count, message) for code, count, message in possible if count]


def _figures(totals: _Totals, settings: Settings) -> dict[str, Any]:
    # A late reply may be a bad one too; wrk does not say.
    successes = max(totals.replies - totals.bad_status - totals.bad_body - totals.late, 0)
    requests = totals.replies + totals.socket_errors + _unanswered(totals, settings)
    latency = Latency(totals.p50, totals.p95, totals.p99, totals.max, totals.mean)
    return {
        "requests": requests,
        "failures": requests - successes,
        "latency_ms": latency if successes else None,
    }


def _idle_connections(totals: _Totals, settings: Settings) -> Iterator[Note]:
    """Little's law shows connections that hang while others are served."""
    if totals.replies and not totals.late:
        active = totals.replies / totals.seconds * totals.mean / 1000
        if active < settings.connections / 3:
            message = f"only about {active:,.0f} connections were served at a time"
            yield Note("idle_connections", f"{message}; the rest may hang")


def _command(url: str, settings: Settings) -> list[str]:
    if not (wrk := shutil.which("wrk")):
        raise CannotRun("wrk is not installed; try `apt install wrk` or `brew install wrk`")
    for flag, seconds in (("--duration", settings.duration), ("--timeout", settings.timeout)):
        if seconds % 1:
            raise CannotRun(f"{flag}: wrk counts whole seconds, not {seconds:g} s; round it")
    connections, most = settings.connections, machine.raise_open_files_limit() - _SPARE_FILES
    if not 0 < connections <= most:
        raise CannotRun(f"--connections must be from 1 to {most:,}; `ulimit -Hn` sets the most")
    # wrk drops the connections that do not divide evenly among its threads.
    cpus = min(len(machine.usable_cpus()), _MOST_THREADS)
    threads = max(n for n in range(1, cpus + 1) if connections % n == 0)
    parts = urlsplit(without_login(url))
    return [
        wrk,
        f"--threads={threads}",
        f"--connections={connections}",
        f"--duration={settings.duration:.0f}s",
        f"--timeout={settings.timeout:.0f}s",
        f"--script={Path(__file__).with_suffix('.lua')}",
        quote(parts._replace(path=parts.path or "/").geturl(), safe="%/:?=&@[]+,;!$'()*"),
    ]


def _environment(url: str, settings: Settings) -> dict[str, str]:
    # wrk adds a Host header of its own unless it finds one spelt just so.
    headers = {name.title(): value for name, value in settings.header}
    if credentials := basic_credentials(url):
        headers.setdefault("Authorization", f"Basic {credentials}")
    return os.environ | {
        "HEADROOM_HEADERS": "\n".join(f"{name}:{value}" for name, value in headers.items()),
        "HEADROOM_EXPECT": settings.expect or "",
    }


def _run(
    command: list[str], environment: dict[str, str], settings: Settings, progress: Progress
) -> _Totals:
    started = time.monotonic()
    with (
        progress.run(f"{settings.connections:,} connections", 0, settings.duration) as watch,
        subprocess.Popen(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as wrk,
    ):
        try:
            while wrk.poll() is None and time.monotonic() < started + settings.duration + 30:
                time.sleep(0.1)
                watch(time.monotonic() - started, None)
                if interrupt.requested.is_set():
                    wrk.send_signal(signal.SIGINT)  # it stops, and still prints its totals
        finally:
            wrk.kill()
        output = wrk.communicate()[0].decode(errors="replace").strip()
    try:
        return msgspec.json.decode(output.rpartition("\n")[2], type=_Totals)
    except msgspec.DecodeError:
        raise CannotRun(f"wrk gave no result: {printable(output[-300:])}") from None
