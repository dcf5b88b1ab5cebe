"""What is known not to work under some settings, how to recognise it, and what to set."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from headroom_runtime.worker.app.hazards import libraries

THREADS, ONE_WORKER = ("WORKER_MODEL", "threads"), ("WEB_CONCURRENCY", "1")
NOTHING = "(?!)"
ROUTE = r"^\s*@\w+\.(route|get|post|put|patch|delete)\(.*\s+(@.*\s+)*"
STICKY = "Replicas need sticky sessions too, and a restart ends the sessions"
COUNTS = "Each replica counts apart too, and a restart forgets the counts; Redis would share them"


@dataclass(frozen=True)
class Hazard:
    name: str
    harm: str
    fix: tuple[str, str]
    is_loaded: Callable[[], object]
    # For an app that has not run: patterns in its requirements and its code.
    sign: str
    remedy: str = NOTHING
    beyond: str = ""  # what the fix leaves broken
    setting: str = NOTHING  # a pattern for the app's own setting that would cure it

    def describe(self, where: str = "") -> str:
        harm = f"{self.harm} ({where})" if where else self.harm
        return f"{harm}. {self.beyond}" if self.beyond else harm


def _in_one_worker(
    name: str, harm: str, is_loaded: Callable[[], object], sign: str, **more: str
) -> Hazard:
    return Hazard(name, harm, ONE_WORKER, is_loaded, sign, **{"beyond": STICKY} | more)


DRIVERS = [
    Hazard(
        "psycopg2",
        "psycopg2 stalls a whole worker under gevent, and can deadlock it",
        THREADS,
        libraries.psycopg2,
        r"^(\s*import |\s*from )?psycopg2\b",
        "psycogreen|set_wait_callback",
    ),
    Hazard(
        "mysqlclient",
        "mysqlclient stalls a whole worker under gevent, and can deadlock it",
        THREADS,
        lambda: "MySQLdb._mysql" in sys.modules,
        r"^mysqlclient\b|^\s*(import|from) MySQLdb\b",
        "install_as_MySQLdb",
    ),
    Hazard(
        "grpc",
        "gRPC makes its calls one by one under gevent",
        THREADS,
        lambda: "grpc" in sys.modules and "grpc.experimental.gevent" not in sys.modules,
        r"^grpcio\b|^\s*(import|from) grpc\b",
        "init_gevent",
    ),
]
UNDER_GEVENT = [
    *DRIVERS,
    Hazard(
        "async_views",
        "`async def` views fail under gevent as soon as two overlap",
        THREADS,
        libraries.async_views,
        rf"^flask\[[^]]*async|{ROUTE}async def",
    ),
    Hazard(
        "event_loop",
        "views that run an event loop, as asyncio.run() does, fail under gevent when two overlap",
        THREADS,
        libraries.views_that_run_a_loop,
        rf"{ROUTE}def .*\n(([ \t].*)?\n)*?[ \t].*\basyncio\.run\(",
    ),
    Hazard(
        "conn_max_age",
        "Django's CONN_MAX_AGE leaks a connection with each request under gevent",
        THREADS,
        libraries.persistent_connections,
        r"^[^#\n]*conn_max_age\W{1,5}(?!0\b)\w",
    ),
]
# One worker cannot tell these alone, so watch.py compares two.
SECRET_KEY = _in_one_worker(
    "secret_key",
    "a secret key differs between workers, so each rejects the others' logins",
    lambda: False,
    r"^(?!.*env).*secret_key\W.*\b(urandom|token_\w+|uuid4|get_random_secret_key)\(",
    beyond="Another replica or a restart logs users out too, until the app has a fixed key",
    setting="secret|signing_key",
)
SCHEDULER = _in_one_worker(
    "scheduler",
    "every worker runs a scheduler, so each job runs once for each worker",
    lambda: False,
    r"\b(Background|AsyncIO|Gevent|AP)Scheduler\(|^@repeat_every\(",
    remedy=r"\bflock\(|\blockf\(|FileLock\(",
    beyond="Each replica runs it too, as do both sides of a deploy, until it moves to a `job`",
)
ON_SEVERAL_WORKERS = [
    SECRET_KEY,
    SCHEDULER,
    _in_one_worker(
        "socket_io",
        "Socket.IO keeps each client's session in one worker",
        libraries.socket_io,
        r"\bSocketIO\(|\bsocketio\.(Async)?Server\(",
        remedy=r"transports\s*=",
    ),
    _in_one_worker(
        "nicegui",
        "NiceGUI keeps each page in one worker",
        lambda: "nicegui" in sys.modules,
        r"^(\s*import |\s*from )?nicegui\b",
    ),
    _in_one_worker(
        "gradio",
        "Gradio keeps its queue of events in one worker",
        libraries.gradio,
        r"\bmount_gradio_app\(",
    ),
    _in_one_worker(
        "streamlit",
        "Streamlit keeps each session's files in one worker",
        lambda: libraries.has("streamlit.starlette", "App"),
        r"^from streamlit\.starlette\b",
    ),
    _in_one_worker(
        "shiny",
        "Shiny keeps each session's uploads and downloads in one worker",
        lambda: libraries.has("shiny", "App"),
        r"^(import|from) shiny\b",
    ),
    _in_one_worker(
        "mcp",
        "the MCP server keeps each session in one worker, as it is not stateless",
        libraries.mcp_sessions,
        r"\.(streamable_http|sse|http)_app\(",
        remedy=r"stateless(_http)?\s*=\s*True",
    ),
    _in_one_worker(
        "sessions",
        "the store of sessions is each worker's own memory",
        libraries.sessions_in_memory,
        NOTHING,
    ),
    _in_one_worker(
        "channels",
        "Channels' InMemoryChannelLayer reaches only the clients of one worker",
        libraries.channels_in_memory,
        NOTHING,
        beyond="It reaches no other replica either; channels-redis would",
    ),
    _in_one_worker(
        "rate_limiter",
        "the rate limiter counts in memory, so each worker allows the whole limit",
        libraries.limits_in_memory,
        r"^from (flask_limiter|slowapi) import",
        remedy=r"(?i)storage_ur[il](?!\W+memory:)",
        beyond=COUNTS,
        setting="storage_ur[il]",
    ),
    _in_one_worker(
        "django_rate_limits",
        "rate limits are counted in Django's LocMemCache, so each worker allows the whole limit",
        libraries.djangos_limits_in_memory,
        NOTHING,
        beyond=COUNTS,
        setting="cache|redis",
    ),
]
HAZARDS = [*UNDER_GEVENT, *ON_SEVERAL_WORKERS]


def in_text(hazards: Iterable[Hazard], text: str) -> list[Hazard]:
    return [
        hazard
        for hazard in hazards
        if re.search(hazard.sign, text, re.I | re.M) and not re.search(hazard.remedy, text)
    ]
