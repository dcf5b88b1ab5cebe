"""Tell the accounts about the work that an ASGI request hands to a thread."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any

import anyio.to_thread

from headroom_runtime.telemetry.costs import accounts
from headroom_runtime.telemetry.costs.accounts import Strand, current
from headroom_runtime.telemetry.costs.budget import budget


def install() -> None:
    """Call before the app is imported. `def` routes use the first, and `to_thread` the second."""
    to_thread: Any = anyio.to_thread
    executor: Any = ThreadPoolExecutor
    run_sync, submit = to_thread.run_sync, executor.submit

    @wraps(run_sync)
    async def run_measured(func: Any, *args: Any, **options: Any) -> Any:
        return await run_sync(_measured(func), *args, **options)

    @wraps(submit)
    def submit_measured(pool: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        is_plain = type(pool) is ThreadPoolExecutor  # a subclass may pickle the function
        return submit(pool, _measured(function) if is_plain else function, *args, **options)

    to_thread.run_sync, executor.submit = run_measured, submit_measured


def _measured(function: Callable[..., Any]) -> Callable[..., Any]:
    if not (parent := accounts.active()):
        return function
    account, asked = parent.account, time.perf_counter()
    strand = Strand(account, parent, tuple)
    strand.doing = "thread"
    budget.steps -= 1

    def job(*args: Any, **options: Any) -> Any:
        strand.take_thread()
        token = current.set(strand)
        try:
            return function(*args, **options)
        finally:
            current.reset(token)
            if account.is_open:
                account.spent["thread"] += strand.began - asked
            strand.leave_thread(function)

    return job
