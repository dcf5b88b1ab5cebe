"""Queue for anyio's threads, on which FastAPI runs `def` routes and dependencies."""

import asyncio
from collections.abc import Callable
from functools import wraps
from inspect import isasyncgenfunction, iscoroutinefunction, isfunction, unwrap
from threading import get_ident
from typing import Any

import anyio.to_thread
from starlette.exceptions import HTTPException

from headroom_runtime.admission.async_pool import AsyncPool
from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Handler, Pool
from headroom_runtime.telemetry.costs.accounts import Waiting
from headroom_runtime.telemetry.costs.on_asyncio import measured_job
from headroom_runtime.worker.asgi import jobs
from headroom_runtime.worker.asgi.exchange import Exchange
from headroom_runtime.worker.proxy.heads import error_head
from headroom_runtime.worker.state import State

NO_THREAD = 503, "No thread became free in time", {"Retry-After": "1"}


def install(state: State) -> None:
    """Call before the app is imported."""
    to_thread: Any = anyio.to_thread
    run_sync, pool = to_thread.run_sync, AsyncPool("threads", 0, state.max_queue_time)
    loop_thread = get_ident()

    @wraps(run_sync)
    async def run_in_turn(func: Any, *args: Any, **options: Any) -> Any:
        # Another loop, in a thread or a forked child, has threads of its own.
        is_elsewhere = options.get("limiter") or get_ident() != loop_thread or state.is_forked_child
        if is_elsewhere or not state.plan.max_queue_time:
            return await run_sync(measured_job(func), *args, **options)
        # The app may have changed it.
        pool.queue.size = to_thread.current_default_thread_limiter().total_tokens
        ticket = pool.ticket()
        exchange: Any = ticket.holder
        ticket.is_committed = ticket.is_committed or not is_routed(exchange)
        try:
            if not pool.enter(ticket):
                await wait_for_thread(pool, ticket, asyncio.current_task())
            return await run_sync(measured_job(_noting_thread(func, exchange)), *args, **options)
        finally:
            pool.leave(ticket)

    to_thread.run_sync = run_in_turn


def is_routed(exchange: Any) -> bool:
    """Before that, or outside Starlette, an HTTPException would be taken for a crash."""
    return "endpoint" in exchange.scope


async def wait_for_thread(
    pool: AsyncPool, ticket: Ticket, *tasks: asyncio.Task[Any] | None
) -> None:
    """A job whose refusal no client would hear of goes on, with no place."""
    with Waiting("thread"):
        if await pool.wait(ticket):
            return
    exchange: Any = ticket.holder
    is_heard = all(each is exchange.task or jobs.is_awaited(each) for each in tasks)
    if is_heard and not exchange.can_be_shed:  # another of its jobs has been refused
        raise HTTPException(*NO_THREAD)
    if is_heard and exchange.stage == "working" and pool not in exchange.served_by:
        raise await _refuse(exchange, pool)


async def _refuse(exchange: Exchange, pool: Pool) -> HTTPException:
    """A `def` route has not begun. An `async def` one may have, so the app answers for it."""
    exchange.can_be_shed = False  # so that its clean-up is not refused too
    if exchange.has_stored:
        return HTTPException(500, "No thread became free after part of the work was stored")
    if _is_plain_def(exchange.scope["endpoint"]):
        exchange.must_be_counted = False
        await exchange.answer(error_head(503, pool.reason))
        exchange.disconnected = True  # so that nothing more is sent
    else:
        pool.unreported += 1
        exchange.lacks_thread = True
    return HTTPException(*NO_THREAD)


def _is_plain_def(endpoint: Any) -> bool:
    return all(
        isfunction(each) and not (iscoroutinefunction(each) or isasyncgenfunction(each))
        for each in (endpoint, unwrap(endpoint))
    )


def _noting_thread(function: Callable[..., Any], handler: Handler | None) -> Callable[..., Any]:
    if not handler:
        return function

    def job(*args: Any) -> Any:
        handler.thread = get_ident()
        try:
            return function(*args)
        finally:
            handler.thread = None

    job.__wrapped__ = function  # type: ignore[attr-defined]
    return job
