"""Offer each stack three times its capacity, on a timetable. Exits 1 if a target is missed."""

import asyncio
import os
import re
import sys
import time
import urllib.request
from dataclasses import dataclass
from statistics import median

import uvloop

from benchmarks.compare import judge, option_parser
from benchmarks.stacks import FRAMEWORKS, LOAD_CORE, Stack, generate, ours, textbook
from benchmarks.wrk import Workload, run_wrk

WORK = Workload("2 ms of CPU, then a 20 ms wait", "/work", 48)
OVERLOAD_SECONDS = 15
SETTLING_SECONDS = 5  # not counted: the queue is still filling, which would flatter every stack
GIVE_UP_AFTER = 10


@dataclass(frozen=True)
class Reply:
    due: float
    seconds: float
    status: int  # 0: none
    retry_after: bool


class Client:
    """Kept-alive connections, as many as it takes to send every request when it is due."""

    def __init__(self, stack: Stack) -> None:
        self.port = int(stack.url.rpartition(":")[2])
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def offer(self, path: str, rate: float, seconds: float) -> list[Reply]:
        start, requests = time.monotonic(), []
        for number in range(round(rate * seconds)):
            if (early := start + number / rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            requests.append(asyncio.create_task(self._get(path, start, number / rate)))
        return await asyncio.gather(*requests)

    async def _get(self, path: str, start: float, due: float) -> Reply:
        head, writer = b"", None
        try:
            async with asyncio.timeout(GIVE_UP_AFTER):
                opened = self.idle.pop() if self.idle else None
                reader, writer = opened or await asyncio.open_connection("127.0.0.1", self.port)
                writer.write(f"GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n".encode())
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
                if b"connection: close" not in head:
                    self.idle.append((reader, writer))
                    writer = None
        except (OSError, EOFError):
            head = b""
        if writer:
            writer.close()
        return Reply(
            due, time.monotonic() - start - due, int(head[9:12] or 0), b"retry-after" in head
        )


@dataclass(frozen=True)
class Outcome:
    replies: list[Reply]
    probes: list[Reply]
    before_ms: float
    after_ms: float
    idle_mb: float
    peak_mb: float


async def overload(stack: Stack, rate: float) -> Outcome:
    async def usual_ms() -> float:
        return 1000 * median(r.seconds for r in await Client(stack).offer(WORK.path, 20, 1))

    before, memory = await usual_ms(), [stack.memory_mb()]
    load = asyncio.create_task(Client(stack).offer(WORK.path, rate, OVERLOAD_SECONDS))
    probes = asyncio.create_task(Client(stack).offer("/healthz", 2, OVERLOAD_SECONDS))
    for _ in range(5):
        await asyncio.sleep(OVERLOAD_SECONDS / 5)
        memory.append(await asyncio.to_thread(stack.memory_mb))
    await asyncio.sleep(5)
    after = await usual_ms()
    return Outcome(await load, await probes, before, after, memory[0], max(memory))


def refusals_counted(stack: Stack) -> int:
    with urllib.request.urlopen(str(stack.metrics_url)) as reply:
        return int(re.findall(r'proxy_errors_total{status="503"} (\d+)', reply.read().decode())[0])


def assess(name: str, stack: Stack, capacity: float, within: float, least: float | None) -> bool:
    got = uvloop.run(overload(stack, 3 * capacity))
    steady = [reply for reply in got.replies if reply.due >= SETTLING_SECONDS]
    good = sum(reply.status == 200 and reply.seconds <= within for reply in steady)
    share = good / (OVERLOAD_SECONDS - SETTLING_SECONDS) / capacity
    refused = [reply for reply in got.replies if reply.status == 503 and reply.retry_after]
    lost = sum(reply.status != 200 for reply in got.replies) - len(refused)
    failed_probes = sum(probe.status != 200 or probe.seconds > 3 for probe in got.probes)
    refusal_ms = 1000 * median([reply.seconds for reply in refused] or [0])
    print(
        f"  {name}: {share:.0%} of {capacity:.0f}/s within {within:g} s; {len(refused)} refused "
        f"(median {refusal_ms:.0f} ms), {lost} lost; {failed_probes} probes failed; "
        f"{got.idle_mb:.0f} to {got.peak_mb:.0f} MB; {got.before_ms:.0f} ms before, "
        f"{got.after_ms:.0f} ms after"
    )
    if least is None:
        return True
    return all(
        [
            judge(f"at least {least:.0%} of capacity", share >= least),
            judge(
                "the rest is refused, and counted",
                not lost and refusals_counted(stack) == len(refused),
            ),
            judge("no probe fails", not failed_probes),
            judge("latency is normal 5 s later", got.after_ms < 1.5 * got.before_ms),
        ]
    )


def capacity_of(stack: Stack) -> float:
    return median(run_wrk(stack.url, WORK, 2).rate for _ in range(3))


def main() -> int:
    met = []
    os.sched_setaffinity(0, {LOAD_CORE})
    for framework in option_parser(__doc__).parse_args().frameworks or FRAMEWORKS:
        print(framework)
        with generate(framework) as service:
            with textbook(service) as stack:
                assess("textbook", stack, capacity_of(stack), 3, None)
            with ours(service) as stack:
                capacity = capacity_of(stack)
                met.append(assess("defaults", stack, capacity, 3, 0.7))
            limit = round(capacity * 0.15)
            with ours(service, {"MAX_IN_FLIGHT": str(limit)}) as stack:
                met.append(assess(f"MAX_IN_FLIGHT={limit}", stack, capacity, 0.5, 0.9))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
