"""A fixed pool of callers is fully served. How soon is it again, after a stall or a flood?"""

import asyncio
from collections.abc import Awaitable, Callable

import uvloop

from benchmarks.compare import judge
from benchmarks.ordinary.memory import gunicorn_of
from benchmarks.overload.shapes import Shape
from benchmarks.stacks import Stack, once_idle
from benchmarks.timetable import evenly, in_a_loop, offer

USUAL_WAIT = 0.5
BEFORE, STALL, FLOOD, AFTER = 2, 2.5, 4, 9
RECOVERED_WITHIN = 5


def measure(stack: Stack, shape: Shape, capacity: float) -> list[bool]:
    clients = round(capacity * (USUAL_WAIT + shape.seconds))

    async def stall() -> None:
        workers = gunicorn_of(stack)[1:]
        try:
            for worker in workers:
                worker.suspend()
            await asyncio.sleep(STALL)
        finally:
            for worker in workers:
                worker.resume()

    async def flood() -> None:
        await offer(stack.url, shape.path, evenly(3 * capacity, FLOOD))

    async def last_failure(upset: Callable[[], Awaitable[None]], seconds: float) -> float:
        """In seconds after the upset."""
        pool = in_a_loop(stack.url, shape.path, clients, BEFORE + seconds + AFTER)
        callers = asyncio.create_task(pool)
        await asyncio.sleep(BEFORE)
        await upset()
        failures = [reply.due + reply.seconds for reply in await callers if reply.status != 200]
        return max(max(failures, default=0) - BEFORE - seconds, 0)

    met = []
    for upset, seconds in ((stall, STALL), (flood, FLOOD)):
        once_idle(stack)
        last = uvloop.run(last_failure(upset, seconds))
        said = f"the last refusal comes {last:.1f} s" if last else "none is refused"
        claim = f"{clients} callers: {said} after a {upset.__name__} (at most {RECOVERED_WITHIN} s)"
        met.append(judge(claim, last <= RECOVERED_WITHIN))
    return met
