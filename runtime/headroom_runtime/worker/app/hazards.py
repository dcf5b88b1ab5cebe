"""What is known not to work under some settings, how to recognise it, and what to set."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from headroom_runtime.telemetry.heap import instances

log = logging.getLogger("worker")

THREADS, ONE_WORKER = ("WORKER_MODEL", "threads"), ("WEB_CONCURRENCY", "1")
_VERBS = ("get", "post", "put", "patch", "delete", "dispatch_request")


@dataclass(frozen=True)
class Hazard:
    harm: str
    fix: tuple[str, str]
    is_loaded: Callable[[], object]
    # For an app that has not run: patterns in its requirements and its code.
    sign: str
    remedy: str = "(?!)"


def _psycopg2() -> bool:
    extensions = sys.modules.get("psycopg2.extensions")
    return bool(extensions and not extensions.get_wait_callback())


def _django_settings() -> Any:
    is_running = "django.core.handlers.base" in sys.modules
    return sys.modules["django.conf"].settings if is_running else None


def _persistent_connections() -> bool:
    return any(
        database.get("CONN_MAX_AGE", 0) != 0 and "sqlite" not in database.get("ENGINE", "")
        for database in getattr(_django_settings(), "DATABASES", {}).values()
    )


def _django_views(patterns: Iterable[Any]) -> Iterator[Any]:
    for each in patterns:
        yield from _django_views(each.url_patterns) if each.callback is None else [each.callback]


def _async_views() -> bool:
    views = [view for app in instances("flask", "Flask") for view in app.view_functions.values()]
    if _django_settings():
        views += _django_views(sys.modules["django.urls"].get_resolver().url_patterns)
    views += [
        getattr(view.view_class, verb, None)
        for view in views
        if hasattr(view, "view_class")
        for verb in _VERBS
    ]
    return any(map(iscoroutinefunction, views))


def _socket_io() -> bool:
    """It works on several workers only with no polling, and with a queue between them."""
    return any(
        "polling" in server.eio.transports or not hasattr(server.manager, "channel")
        for server in instances("socketio.base_server", "BaseServer")
    )


DRIVERS = [
    Hazard(
        "psycopg2 stalls a whole worker under gevent, and can deadlock it",
        THREADS,
        _psycopg2,
        r"^(\s*import |\s*from )?psycopg2\b",
        "psycogreen|set_wait_callback",
    ),
    Hazard(
        "mysqlclient stalls a whole worker under gevent, and can deadlock it",
        THREADS,
        lambda: "MySQLdb._mysql" in sys.modules,
        r"^mysqlclient\b|^\s*(import|from) MySQLdb\b",
        "install_as_MySQLdb",
    ),
    Hazard(
        "gRPC makes its calls one by one under gevent",
        THREADS,
        lambda: "grpc" in sys.modules and "grpc.experimental.gevent" not in sys.modules,
        r"^grpcio\b|^\s*(import|from) grpc\b",
        "init_gevent",
    ),
]
HAZARDS = [
    *DRIVERS,
    Hazard(
        "`async def` views fail under gevent as soon as two overlap",
        THREADS,
        _async_views,
        r"^flask\[[^]]*async|^\s*@\w+\.(route|get|post|put|patch|delete)\(.*\s+(@.*\s+)*async def",
    ),
    Hazard(
        "Django's CONN_MAX_AGE leaks a connection with each request under gevent",
        THREADS,
        _persistent_connections,
        r"^[^#\n]*conn_max_age\W{1,5}(?!0\b)\w",
    ),
    Hazard(
        "Socket.IO keeps each client's session in one worker",
        ONE_WORKER,
        _socket_io,
        r"\bSocketIO\(|\bsocketio\.(Async)?Server\(",
        r"transports\s*=",
    ),
    Hazard(
        "NiceGUI keeps each page in one worker",
        ONE_WORKER,
        lambda: "nicegui" in sys.modules,
        r"^(\s*import |\s*from )?nicegui\b",
    ),
]


def possible(is_gevent: bool, workers: int) -> list[Hazard]:
    applies = {THREADS: is_gevent, ONE_WORKER: workers > 1}
    return [hazard for hazard in HAZARDS if applies[hazard.fix]]


def in_text(hazards: Iterable[Hazard], text: str) -> list[Hazard]:
    return [
        hazard
        for hazard in hazards
        if re.search(hazard.sign, text, re.I | re.M) and not re.search(hazard.remedy, text)
    ]


def harms(hazards: list[Hazard]) -> str:
    return "; ".join(hazard.harm for hazard in hazards)


class HazardWatch:
    """Looks at the start. A driver is often imported late, so it goes on looking for those."""

    def __init__(self, hazards: list[Hazard]) -> None:
        self.unseen, self.modules = hazards, 0

    def look(self) -> None:
        if self.modules == len(sys.modules):
            return
        found = []
        for hazard in self.unseen:
            with suppress(Exception):  # the library may be half imported, or unlike any we know
                found += [hazard] if hazard.is_loaded() else []
        self.unseen = [each for each in self.unseen if each in DRIVERS and each not in found]
        self.modules = len(sys.modules)
        if fixes := dict(each.fix for each in found):
            settings = " and ".join(map("=".join, fixes.items()))
            log.warning("%s: set %s", harms(found), settings, extra={"set": fixes})
