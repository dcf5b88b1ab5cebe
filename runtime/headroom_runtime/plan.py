"""Derive every number that nginx, gunicorn and supervisor must agree on. Pure."""

import math
from dataclasses import dataclass

from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import Project

# Without a quota the cores are probably the host's, and workers for all of them fill the memory.
MOST_CPUS_WITHOUT_QUOTA = 8
IN_FLIGHT_PER_WORKER = 1024
UPLOADS_PER_WORKER = 128
BODY_MEMORY = 32 * 2**20
AMPLE_SHARE = 0.6  # of the memory; the rest is for the bodies that still count, and for nginx
THREADS = {"wsgi": 32, "asgi": 40}
# A request in flight holds the client's socket, the worker's, and perhaps a file with its body.
FILES_PER_REQUEST = 3
SPARE_FILES = 64  # for logs, pipes and listening sockets
# What the app's shutdown code gets once requests have had GRACEFUL_TIMEOUT.
SHUTDOWN_CODE_TIME = 3.0
STREAM_TIMEOUT = 300.0


@dataclass(frozen=True)
class Machine:
    affinity: int
    quota: float | None
    open_files: int
    terminal: bool
    memory: float = math.inf


@dataclass(frozen=True)
class Plan:
    app: str
    cpus: int
    workers: int
    explanation: str
    max_in_flight: int
    max_queue_time: float
    longest_wait: float
    nginx_workers: int
    nginx_connections: int
    open_files: int
    worker_timeout: int
    websocket_ping: float
    stream_timeout: float
    stream_heartbeat: float
    let_go_time: float
    graceful_timeout: float
    gunicorn_stop_time: int
    stop_time: float
    log_level: str
    log_format: str
    start_timeout: float
    max_worker_memory: int | None
    measures_costs: bool
    cpus_a_worker: float
    app_threads: int
    max_streams: int
    max_uploads: int
    max_body_memory: int
    ample_memory: float  # a worker that takes less has room for more bodies
    stuck_after: float
    worker_model: str | None  # an ASGI app has none
    script_name: str
    name: str
    time_for_calls: float
    stream_time_for_calls: float
    slo_latency: float | None
    native_threads: int
    preload: bool
    traces: bool = False


def make_plan(
    settings: Settings, project: Project, machine: Machine, most_workers: int | None = None
) -> Plan:
    model = settings.worker_model if project.interface == "wsgi" else None
    if settings.worker_model == "threads" and not model:
        raise ConfigError(
            "WORKER_MODEL: threads is for WSGI apps; unset it. FastAPI runs `def` routes on threads"
        )
    threads = settings.app_threads or THREADS[project.interface]
    cpus, source = _usable_cpus(settings, machine)
    workers = settings.web_concurrency or 2 * cpus + 1
    rule = "set by WEB_CONCURRENCY" if settings.web_concurrency else f"2 x {cpus} + 1"
    if most_workers and most_workers < workers and not settings.web_concurrency:
        workers, rule = most_workers, f"{rule}, but each needs a connection"

    room = (machine.open_files - SPARE_FILES) // FILES_PER_REQUEST
    in_flight = settings.max_in_flight or min(IN_FLIGHT_PER_WORKER * workers, room, 65535)
    if in_flight > room:
        raise ConfigError(
            f"MAX_IN_FLIGHT: {in_flight} needs more than the {machine.open_files} open files "
            f"allowed; set it to {room} at most, or raise `ulimit -Hn`"
        )
    # The rest are for idle and slow clients, and for those being refused.
    connections = min(2 * in_flight + 12288, machine.open_files - SPARE_FILES)

    # Streams always leave room for other requests, and more where nobody has planned for them.
    streams = in_flight - in_flight // (10 if settings.max_in_flight else 2)

    stream_timeout = settings.stream_timeout or max(STREAM_TIMEOUT, settings.request_timeout)
    shortest_timeout = min(settings.request_timeout, stream_timeout)

    # Even with no DRAIN_DELAY, busy clients get one more reply, which tells them to hang up.
    let_go_time = max(settings.drain_delay, 0.25)
    return Plan(
        app=settings.app_module or project.app,
        cpus=cpus,
        workers=workers,
        explanation=f"workers: {workers} ({rule}); CPUs: {cpus} ({source})",
        max_in_flight=in_flight,
        max_queue_time=settings.max_queue_time,
        # After a stall or in a burst. The rest is for the request to run, before its 504.
        longest_wait=settings.request_timeout * 2 / 3,
        nginx_workers=math.ceil(cpus / 2),
        nginx_connections=connections,
        open_files=min(connections + in_flight + SPARE_FILES, machine.open_files),
        # A worker that is blocked is killed only after nginx has sent its 504.
        worker_timeout=math.ceil(max(settings.request_timeout, 30) + 30),
        # Pings keep a quiet WebSocket from looking like a silent app.
        websocket_ping=min(shortest_timeout / 2, 20),
        stream_timeout=stream_timeout,
        stream_heartbeat=min(shortest_timeout / 3, 5),
        let_go_time=let_go_time,
        graceful_timeout=settings.graceful_timeout,
        gunicorn_stop_time=math.ceil(settings.graceful_timeout + SHUTDOWN_CODE_TIME),
        stop_time=let_go_time + settings.graceful_timeout + SHUTDOWN_CODE_TIME,
        log_level=settings.log_level,
        log_format=settings.log_format or ("text" if machine.terminal else "json"),
        start_timeout=settings.start_timeout,
        max_worker_memory=settings.max_worker_memory,
        measures_costs=bool(settings.metrics_bind),
        cpus_a_worker=min(cpus, machine.quota or cpus, workers) / workers,
        app_threads=threads,
        max_streams=settings.max_streams or streams,
        max_uploads=settings.max_uploads or max(UPLOADS_PER_WORKER * workers, in_flight // 8),
        max_body_memory=settings.max_body_memory or BODY_MEMORY,
        ample_memory=0 if settings.max_body_memory else machine.memory * AMPLE_SHARE / workers,
        stuck_after=max(settings.request_timeout, 10),
        worker_model=model,
        script_name=settings.script_name or "",
        name=project.name,
        time_for_calls=_time_for_calls(settings.request_timeout),
        stream_time_for_calls=_time_for_calls(stream_timeout),
        slo_latency=settings.slo_latency,
        native_threads=share_of_cpus(settings, machine, workers),
        preload=settings.preload,
    )


def share_of_cpus(settings: Settings, machine: Machine, processes: int) -> int:
    """For each one's native threads. These take little memory, so a large host is not capped."""
    cpus = min(settings.app_cpus or machine.quota or machine.affinity, machine.affinity)
    return max(math.ceil(cpus) // processes, 1)


def _time_for_calls(timeout: float) -> float:
    """The rest is for the request to say what failed, before nginx answers with 504."""
    return timeout - min(timeout / 10, 0.25)


def _usable_cpus(settings: Settings, machine: Machine) -> tuple[int, str]:
    if settings.app_cpus:
        return math.ceil(settings.app_cpus), f"APP_CPUS is {settings.app_cpus:g}"
    if machine.quota:
        source = f"the lesser of cgroup quota {machine.quota:g} and affinity {machine.affinity}"
        return min(math.ceil(machine.quota), machine.affinity), source
    source = f"affinity {machine.affinity}, no cgroup quota"
    if machine.affinity > MOST_CPUS_WITHOUT_QUOTA:
        return MOST_CPUS_WITHOUT_QUOTA, f"{source}, so capped; set APP_CPUS to use more"
    return machine.affinity, source
