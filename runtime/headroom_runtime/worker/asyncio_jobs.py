"""The tasks of requests, and those that requests start. A drain waits for them all."""

import asyncio
import gc
import inspect
import logging
import traceback
from collections.abc import Container, Iterator
from contextvars import Context
from types import FrameType
from typing import Any

from headroom_runtime.logs import request_id

log = logging.getLogger("worker")


def started_by_requests() -> dict[asyncio.Task[Any], str]:
    """Each with its request's id, which a task inherits. The lifespan's tasks have none."""
    return {
        task: request
        for task in asyncio.all_tasks()
        for part in gc.get_referents(task)  # `Task.get_context` needs Python 3.12
        if isinstance(part, Context) and (request := part.get(request_id))
    }


async def cut_off(jobs: dict[asyncio.Task[Any], str], requests: Container[object]) -> None:
    if not jobs:
        return
    _, unfinished = await asyncio.wait(jobs, timeout=0.1)  # a WebSocket has just been closed
    for task in unfinished:
        kind = "a request" if task in requests else "a task"
        extra = {"request_id": jobs[task], "stack": "".join(await_stack(task).format())}
        log.warning("GRACEFUL_TIMEOUT is over; cutting off %s", kind, extra=extra)
        task.cancel()
    await asyncio.wait(jobs, timeout=0.5)


def await_stack(task: asyncio.Task[Any]) -> traceback.StackSummary:
    """Down to where it waits. `Task.get_stack` gives only the outermost frame."""
    frames = _frames(task.get_coro())
    return traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames)


def _frames(waiter: Any) -> Iterator[FrameType]:
    while waiter is not None:
        if inspect.iscoroutine(waiter) and waiter.cr_frame:
            yield waiter.cr_frame
            waiter = waiter.cr_await
        elif inspect.isasyncgen(waiter) and waiter.ag_frame:
            yield waiter.ag_frame
            waiter = waiter.ag_await
        else:  # `anext()` has no attribute that leads to its generator
            waiter = next(filter(inspect.isasyncgen, gc.get_referents(waiter)), None)
