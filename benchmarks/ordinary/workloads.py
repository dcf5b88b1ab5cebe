"""What healthy services are asked to do. None of it is an overload."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from benchmarks.apps.work import DOWNLOAD_SIZE, EVENT
from benchmarks.ordinary.client import Call, Reply, in_a_pool, on_time, send
from benchmarks.ordinary.memory import gunicorn_of
from benchmarks.stacks import LOAD_CORE, MODELS, SERVER_CORE, Stack
from benchmarks.timetable import at_random, evenly

MB = 10**6


@dataclass(frozen=True)
class Workload:
    name: str
    load: Callable[[Stack], Awaitable[list[Reply]]]
    mostly_waits: bool = False  # so both stacks can have it at once, which saves time
    models: tuple[str, ...] = tuple(MODELS)
    workers: int = 3
    cores: str = str(SERVER_CORE)
    uses_database: bool = False
    stock_settings: dict[str, str] = field(default_factory=dict)
    least_rate: float | None = None  # as a share of stock's


async def batch(stack: Stack, seconds: float = 4) -> list[Reply]:
    return await in_a_pool(stack, Call("/compute?seconds=0.005"), 64, seconds)


async def batch_across_a_stall(stack: Stack) -> list[Reply]:
    pool, workers = asyncio.create_task(batch(stack, 11)), gunicorn_of(stack)[1:]
    await asyncio.sleep(1.5)
    try:
        for worker in workers:
            worker.suspend()
        await asyncio.sleep(2.5)
    finally:
        for worker in workers:
            worker.resume()
    return await pool


async def bursts(stack: Stack) -> list[Reply]:
    timetable = [due for due in (0, 2, 4) for _ in range(300)]
    return await on_time(stack, Call("/work"), timetable)


def _stream(generator: str, events: int, gap: float) -> Call:
    path = f"/events/{generator}?count={events}&gap={gap}"
    return Call(path, header="Accept: text/event-stream", length=events * len(EVENT))


async def sync_streams(stack: Stack) -> list[Reply]:
    return await on_time(stack, _stream("sync", 6, 0.5), evenly(200, 2))


async def async_streams(stack: Stack) -> list[Reply]:
    return await on_time(stack, _stream("async", 12, 0.5), evenly(200, 2))


async def late_first_event(stack: Stack) -> list[Reply]:
    return await on_time(stack, _stream("sync", 1, 33), evenly(20, 1))


async def slow_uploads(stack: Stack) -> list[Reply]:
    call = Call("/upload", bytes(MB), bytes_a_second=MB / 4)
    return await on_time(stack, call, evenly(100, 2))


async def slow_downloads(stack: Stack) -> list[Reply]:
    call = Call("/download", length=DOWNLOAD_SIZE, bytes_a_second=2 * MB)
    return await on_time(stack, call, evenly(15, 2))


async def background_tasks(stack: Stack) -> list[Reply]:
    return await on_time(stack, Call("/later?seconds=15", bytes(8 * MB)), evenly(4, 6))


async def one_long_computation(stack: Stack) -> list[Reply]:
    quick, long = await asyncio.gather(
        on_time(stack, Call("/hello"), at_random(100, 5.5, seed=1)),
        on_time(stack, Call("/compute?seconds=3"), [1]),
    )
    return quick + long


async def slow_and_quick_queries(stack: Stack) -> list[Reply]:
    slow, quick = await asyncio.gather(
        on_time(stack, Call("/slow?seconds=0.6"), evenly(28, 25)),
        on_time(stack, Call("/quick"), evenly(5, 25)),
    )
    return slow + quick


async def _large_bodies(stack: Stack, path: str, status: int) -> list[Reply]:
    body = json.dumps({"lines": [f"{number:0196}" for number in range(10_000)]}).encode()
    call = Call(path, body, "Content-Type: application/json", status)
    return [await send(stack, call) for _ in range(400)]


async def crashes(stack: Stack) -> list[Reply]:
    # An nginx that could not pass such a body on would answer 500 too.
    passed_on = await send(stack, Call("/upload", bytes(2 * MB)))
    return [passed_on, *await _large_bodies(stack, "/crash", 500)]


async def crashes_in_a_crowd(stack: Stack) -> list[Reply]:
    healthy, failing = await asyncio.gather(
        in_a_pool(stack, Call("/wait"), 100, 8),
        on_time(stack, Call("/crash-late", status=500), evenly(20, 8)),
    )
    return healthy + failing


async def caught_database_errors(stack: Stack) -> list[Reply]:
    return await _large_bodies(stack, "/duplicate", 409)


async def matrix_products(stack: Stack) -> list[Reply]:
    return await in_a_pool(stack, Call("/matrices"), 10, 5)


WORKLOADS = {
    "batch": Workload("64 clients in a closed loop", batch),
    "stall": Workload("the same, across a stall of 2.5 s", batch_across_a_stall),
    "bursts": Workload("bursts of 300 requests", bursts),
    "sync-streams": Workload("400 streams from a sync generator", sync_streams, mostly_waits=True),
    "async-streams": Workload(
        "400 streams from an async generator", async_streams, mostly_waits=True, models=("asgi",)
    ),
    "late-event": Workload(
        "streams whose first event takes 33 s", late_first_event, mostly_waits=True
    ),
    "uploads": Workload("200 slow uploads of 1 MB", slow_uploads),
    "downloads": Workload("30 slow downloads of 8 MB", slow_downloads, mostly_waits=True),
    "background": Workload(
        "8 MB uploads with a 15 s background task", background_tasks, mostly_waits=True
    ),
    "computation": Workload("one 3 s computation beside 100/s", one_long_computation),
    "queries": Workload(
        "28/s of 0.6 s queries beside 5/s of quick ones",
        slow_and_quick_queries,
        mostly_waits=True,
        workers=5,
        uses_database=True,
    ),
    "crashes": Workload("2 MB of JSON that crashes 400 times", crashes, workers=1),
    "crowd": Workload("20 crashes a second beside 100 callers", crashes_in_a_crowd, workers=1),
    "database-errors": Workload(
        "2 MB of JSON with a caught database error, 400 times",
        caught_database_errors,
        workers=1,
        uses_database=True,
    ),
    # Stock is given the usual remedy for workers whose native threads fight over the cores.
    "numeric": Workload(
        "twelve 256 x 256 products, on two cores",
        matrix_products,
        workers=5,
        cores=f"{SERVER_CORE},{LOAD_CORE}",
        stock_settings={"OMP_NUM_THREADS": "1"},
        least_rate=0.7,
    ),
}
