"""The example's call to another service that is well, slow or dead, beside a quick route."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

import uvloop

from benchmarks.compare import judge
from benchmarks.stacks import LOAD_CORE, Stack, free_port, generate, once_idle, ours
from benchmarks.timetable import evenly, offer

CALLS, QUICK = 150, 100  # a second
MOST_CALLS, MOST_DELAY = 1.1, 5  # the second is the quick route's p99, over that when all is well
REPLIES = {"well": b"200 OK", "slow": None, "dead": b"503 Service Unavailable"}


@dataclass
class Outcome:
    calls: float = 0  # that the other service got, for each request
    failed: int = 0  # of the quick route's
    p99: float = 0


async def load(stack: Stack, port: int, status: bytes | None, seconds: int) -> Outcome:
    outcome = Outcome()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(EOFError, OSError, asyncio.CancelledError):
            while await reader.readuntil(b"\r\n\r\n"):
                outcome.calls += 1 / (CALLS * seconds)
                if status:
                    writer.write(b"HTTP/1.1 %b\r\nContent-Length: 2\r\n\r\n{}" % status)
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", port, backlog=1024)
    _, quick = await asyncio.gather(
        offer(stack.url, "/examples/call", evenly(CALLS, seconds)),
        offer(stack.url, "/", evenly(QUICK, seconds)),
    )
    server.close()
    outcome.failed = sum(reply.status != 200 for reply in quick)
    outcome.p99 = sorted(reply.seconds for reply in quick)[int(len(quick) * 0.99)]
    return outcome


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    met, cores = [], os.sched_getaffinity(0)
    os.sched_setaffinity(0, {LOAD_CORE})
    with generate(framework) as plain:
        service = replace(plain, app="shop.app:create_app()")
        for model in ["gevent", "threads"] if framework == "flask" else [""]:
            got: dict[str, list[Outcome]] = {state: [] for state in REPLIES}
            for state in list(REPLIES) * runs:
                port = free_port()
                settings = {"WORKER_MODEL": model, "EXAMPLE_URL": f"http://127.0.0.1:{port}"}
                with ours(service, settings) as stack:
                    uvloop.run(load(stack, port, REPLIES["well"], 1))  # makes the clients
                    outcome = uvloop.run(load(once_idle(stack), port, REPLIES[state], 2 * seconds))
                got[state].append(outcome)
            usual = median(each.p99 for each in got.pop("well"))
            for state, outcomes in got.items():
                delay = median(each.p99 for each in outcomes) / usual
                calls, failed = max(o.calls for o in outcomes), sum(o.failed for o in outcomes)
                claim = f"{model or 'asyncio'}, {state}: {calls:.3f} times the calls; the quick "
                claim += f"route has {failed} failures and {delay:.1f} times its p99 of "
                claim += f"{usual * 1000:.0f} ms (at most {MOST_CALLS}, none and {MOST_DELAY})"
                holds = round(calls, 2) <= MOST_CALLS and not failed and delay <= MOST_DELAY
                met.append(judge(claim, holds))
    os.sched_setaffinity(0, cores)
    return met
