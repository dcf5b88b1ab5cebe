"""The tasks of requests, and those that requests start. A drain waits for them all."""

import asyncio
import gc
import traceback
from collections.abc import Iterable, Iterator
from contextvars import Context, ContextVar
from typing import Any

from starlette.background import BackgroundTask

from headroom_runtime.admission.pools import Handler, current_handler
from headroom_runtime.logs import request_id
from headroom_runtime.telemetry.costs.stacks import awaiting

TASK_LIBRARIES = ("asyncio.", "anyio.")


def started_by_requests() -> dict[asyncio.Task[Any], str]:
    """Each with its request's id, which a task inherits. The lifespan's tasks have none."""
    started = _tasks_with(request_id, asyncio.all_tasks())
    return {task: its_id for task, its_id in started if not _waits_for_uvicorn(task)}


def _waits_for_uvicorn(task: asyncio.Task[Any]) -> bool:
    """sse-starlette's first stream starts a task that runs until uvicorn's own server stops."""
    frame = next(awaiting(task.get_coro()), None)
    return bool(frame and frame.f_globals.get("__package__") == "sse_starlette")


def stacks_of(wanted: set[Handler]) -> Iterator[tuple[Handler, str]]:
    """Of all their tasks, as a middleware may have started one."""
    for task, handler in _tasks_with(current_handler, asyncio.all_tasks()):
        if handler in wanted:
            yield handler, "".join(await_stack(task).format())


def of_stream(wanted: Handler) -> list[asyncio.Task[Any]]:
    """None once it has reached its background tasks, which are work after the reply."""
    every = _tasks_with(current_handler, asyncio.all_tasks())
    tasks = [task for task, handler in every if handler is wanted]
    running = {frame.f_code for task in tasks for frame in awaiting(task.get_coro())}
    return [] if BackgroundTask.__call__.__code__ in running else tasks


def handler_of(task: asyncio.Task[Any] | None) -> Handler | None:
    return next((handler for _, handler in _tasks_with(current_handler, [task])), None)


def is_awaited(task: asyncio.Task[Any] | None) -> bool:
    """By another task, perhaps through `gather`, `wait_for` or a task group."""
    for callback, _context in getattr(task, "_callbacks", None) or ():
        function = getattr(callback, "func", callback)
        is_a_wake_up = isinstance(getattr(function, "__self__", None), asyncio.Task)
        if is_a_wake_up or str(getattr(function, "__module__", "")).startswith(TASK_LIBRARIES):
            return True
    return False


def _tasks_with(variable: ContextVar[Any], tasks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for task in tasks:
        for part in gc.get_referents(task):  # `Task.get_context` needs Python 3.12
            if isinstance(part, Context) and (value := part.get(variable)):
                yield task, value


def await_stack(task: asyncio.Task[Any]) -> traceback.StackSummary:
    """Down to where it waits. `Task.get_stack` gives only the outermost frame."""
    frames = awaiting(task.get_coro())
    return traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames)
