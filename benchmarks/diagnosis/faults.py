"""The planted faults, with the right diagnosis of each and the way to follow its advice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks.stacks import FRAMEWORKS

EVENTS = """
CREATE TABLE events AS SELECT n::text AS note FROM generate_series(1, 150000) n;
CREATE TABLE indexed_events AS TABLE events; CREATE INDEX ON indexed_events (md5(note)); ANALYZE
"""
SETTINGS = {"DB_MAX_CONNECTIONS": "9"}


@dataclass(frozen=True)
class Fault:
    name: str
    route: str  # the first part of its path
    rate: int
    cause: str
    function: str | None
    flags: Sequence[str] = ()
    settings: dict[str, str] = field(default_factory=dict)
    frameworks: Sequence[str] = FRAMEWORKS
    is_of_a_route: bool = True
    """Whether the diagnosis is to name that route."""
    advice: str = ""
    """Words that its advice must have."""
    fixed_by: dict[str, str] = field(default_factory=lambda: {"FIXED": "1"})
    """The settings that follow that advice."""
    around: str = ""
    """What is wrong outside the service: see surroundings.py."""

    def is_named_by(self, diagnosis: Any) -> bool:
        route = diagnosis["route"] and diagnosis["route"].split("/")[1]
        function = diagnosis["location"] and diagnosis["location"].rpartition(" in ")[2]
        expected = self.cause, self.route if self.is_of_a_route else None, self.function
        return (diagnosis["cause"], route, function) == expected and self.advice in diagnosis[
            "advice"
        ]


_asgi, _wsgi = partial(Fault, frameworks=["fastapi"]), partial(Fault, frameworks=["flask"])
_NO_ROUTE: dict[str, Any] = {"is_of_a_route": False}
_THREADS = {"WORKER_MODEL": "threads"}  # for Flask
_ONE_WORKER = {"WEB_CONCURRENCY": "1"}
FAULTS = [
    Fault("CPU in a handler", "cpu", 150, "cpu", "render_invoice"),
    _asgi("CPU in a def route", "cpu_in_thread", 150, "cpu", "render_invoice"),
    Fault(
        "CPU in a middleware",
        "books",
        220,
        "cpu",
        "check_signature",
        ["-HX-Signed: 1"],
        **_NO_ROUTE,
    ),
    _asgi("a blocking call", "blocking", 110, "blocked_loop", "call_legacy_driver", advice="async"),
    _wsgi(
        "a blocking call",
        "blocking",
        110,
        "blocked_loop",
        "call_legacy_driver",
        advice="WORKER_MODEL=threads",
        fixed_by={"WORKER_MODEL": "threads"},
    ),
    _asgi("a blocking client", "blocking_client", 110, "blocked_loop", "blocking_client"),
    _asgi(
        "a full thread pool",
        "threads",
        240,
        "threads",
        "export_report",
        ["--p99=1200ms"],
        _ONE_WORKER,
        advice="APP_THREADS",
        fixed_by={"APP_THREADS": "120"},
    ),
    Fault("a transaction held across a call", "held", 100, "db_pool", "charge", ["--p99=700ms"]),
    _wsgi("a query for each row", "rows", 440, "db_query", "rows", ["--p99=60ms"]),
    _asgi("a query for each row", "rows", 340, "db_query", "rows", ["--p99=60ms"]),
    Fault("a missing index", "search", 80, "db_query", "search", ["--p99=100ms"]),
    Fault("a locked row", "locked", 50, "db_query", "locked", advice="transaction"),
    Fault("a slow downstream", "downstream", 80, "downstream", "charge"),
    Fault(
        "MAX_IN_FLIGHT too low",
        "nap",
        80,
        "limit",
        None,
        ["--p99=1s"],
        {"MAX_IN_FLIGHT": "6"},
        fixed_by={"MAX_IN_FLIGHT": "100"},
    ),
    Fault("an exception", "raises", 80, "errors", "parse_coupon"),
    Fault("a client with two connections", "small_client", 260, "own_pool", "small_client"),
    _asgi(
        "an async client with two connections",
        "small_async_client",
        260,
        "own_pool",
        "small_async_client",
    ),
    Fault("an engine with one connection", "small_engine", 200, "own_pool", "small_engine"),
    Fault("a thread lock", "ledger", 220, "lock", "ledger"),
    _asgi("an asyncio lock", "stock", 220, "lock", "stock"),
    Fault(
        "large replies to compress",
        "catalogue",
        400,
        "cpu",
        None,
        advice="send less",
    ),
    Fault("a child process", "convert", 110, "cpu", "convert"),
    Fault("a task that blocks", "rates", 80, "blocked_loop", "call_legacy_driver", **_NO_ROUTE),
    Fault(
        "long collections", "remember", 120, "gc", None, ["--p99=50ms"], _ONE_WORKER, **_NO_ROUTE
    ),
    Fault("workers that die of memory", "hoard", 100, "memory", None, **_NO_ROUTE),
    Fault("shedding with a rare route", "cpu", 400, "cpu", "render_invoice"),
    Fault(
        "other work on the CPU",
        "books",
        400,
        "starved",
        None,
        ["--p99=100ms"],
        around="hogs",
        fixed_by={},
        **_NO_ROUTE,
    ),
    Fault(
        "a distant database",
        "lone_rows",
        20,
        "db_query",
        None,
        around="distance",
        advice="network",
        fixed_by={},
        **_NO_ROUTE,
    ),
    Fault("a slow body from another service", "relay", 60, "downstream", "relay"),
    _asgi("a slow body, read asynchronously", "async_relay", 60, "downstream", "async_relay"),
    _asgi(
        "a full default executor",
        "handed_off",
        240,
        "threads",
        "scan_file",
        ["--p99=600ms"],
        advice="async call",
    ),
    _asgi("background tasks that pile up", "upload", 400, "backlog", "resize_image"),
    _wsgi("greenlets that pile up", "upload", 120, "backlog", "resize_image", **_NO_ROUTE),
    Fault("a queue that grows", "notify", 120, "backlog", None, **_NO_ROUTE),
    Fault("a semaphore round a call", "partner", 260, "own_pool", "partner"),
    Fault("a queue of one object", "translate", 220, "own_pool", "translate", settings=_THREADS),
    Fault(
        "a thread that computes",
        "suggest",
        120,
        "cpu",
        "rebuild_index",
        ["--p99=40ms"],
        _THREADS,
        **_NO_ROUTE,
    ),
    Fault("gc.collect() in a handler", "tidy", 200, "gc", "tidy", ["--p99=60ms"], **_NO_ROUTE),
    Fault("a segmentation fault", "thumbnail", 80, "errors", None, **_NO_ROUTE),
    Fault("an executor that falls behind", "webhook", 120, "backlog", None, **_NO_ROUTE),
    Fault("a regular expression that backtracks", "validate", 80, "cpu", "validate"),
    Fault("a file lock", "audit", 160, "lock", "audit", settings=_THREADS),
    *(
        fault(
            "workers that outgrow their limit",
            "preview",
            rate,
            "memory",
            None,
            ["--p99=100ms", "--duration=10s"],
            _ONE_WORKER | {"MAX_WORKER_MEMORY": "110m"},
            **_NO_ROUTE,
        )
        for fault, rate in ((_wsgi, 680), (_asgi, 440))
    ),
    _asgi(
        "a blocking query",
        "legacy_report",
        160,
        "blocked_loop",
        "legacy_report",
        settings={"DB_MAX_CONNECTIONS": "30"},
    ),
]
