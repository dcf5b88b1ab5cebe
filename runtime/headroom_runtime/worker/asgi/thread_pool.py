"""Queue for anyio's threads, on which FastAPI runs `def` routes and dependencies."""

from collections.abc import Callable
from functools import wraps
from threading import get_ident
from typing import Any

import anyio.to_thread

from headroom_runtime.admission.pools import Handler
from headroom_runtime.admission.tasks import AsyncPool
from headroom_runtime.telemetry.costs.accounts import Waiting
from headroom_runtime.worker.app import forks


def install(limit: float, refuse: Callable[[Any], Any]) -> None:
    """Call before the app is imported. Awaiting `refuse(handler)` gives the exception to raise."""
    to_thread: Any = anyio.to_thread
    run_sync, pool = to_thread.run_sync, AsyncPool("threads", 0, limit)
    loop_thread = get_ident()

    @wraps(run_sync)
    async def run_in_turn(func: Any, *args: Any, **options: Any) -> Any:
        # Another loop, in a thread or a forked child, has threads of its own.
        if options.get("limiter") or get_ident() != loop_thread or forks.in_child:
            return await run_sync(func, *args, **options)
        # The app may have changed it.
        pool.line.size = to_thread.current_default_thread_limiter().total_tokens
        ticket = pool.ticket()
        handler: Any = ticket.holder
        # Before routing, an HTTPException would be taken for a crash.
        ticket.is_committed = ticket.is_committed or "endpoint" not in handler.scope
        try:
            if not pool.enter(ticket):
                with Waiting("thread"):
                    is_admitted = await pool.wait(ticket)
                if not is_admitted:
                    raise await refuse(handler)
            return await run_sync(_noting_thread(func, handler), *args, **options)
        finally:
            pool.leave(ticket)

    to_thread.run_sync = run_in_turn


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
