"""Tell the ledger when a request's tasks run, and about the work that they hand to threads."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from time import perf_counter
from typing import Any

from headroom_runtime.telemetry.costs import stacks
from headroom_runtime.telemetry.costs.accounts import Account, Ledger, Runner, active, current


class MeasuredCoroutine(Coroutine[Any, Any, Any]):
    """Stands in for a coroutine, as asyncio has no hook round the steps of a task."""

    def __init__(self, coroutine: Any, account: Account, parent: Runner | None) -> None:
        self.coroutine, self.ledger = coroutine, account.ledger
        self.runner = Runner(account, parent, lambda: stacks.awaiting(coroutine))

    def _step(self, advance: Callable[..., Any], *arguments: Any) -> Any:
        if current.get() is not self.runner:
            current.set(self.runner)
        outer = self.ledger.switch_to(self.runner)
        try:
            return advance(*arguments)
        except BaseException:  # which includes its return
            self.runner.account.runners.discard(self.runner)
            raise
        finally:
            self.ledger.switch_to(outer)
            del arguments  # an exception that was thrown in would keep its own traceback alive

    def send(self, value: Any = None) -> Any:
        return self._step(self.coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self.coroutine.throw, *error)

    def close(self) -> None:
        self.coroutine.close()

    def __await__(self) -> Any:
        return self

    __next__ = send

    def __getattr__(self, name: str) -> Any:
        return getattr(self.coroutine, name)  # anyio and asyncio read `cr_frame` and the like


class TaskMeter:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.is_factory = ledger, False
        self.other_factory: Any = None

    def measure(self, call: Callable[[], Awaitable[None]], account: Account) -> Awaitable[None]:
        loop = asyncio.get_running_loop()
        # anyio must be able to tell an eager factory, so the tasks of one go unmeasured.
        if not self.is_factory and "eager" not in repr(loop.get_task_factory()):
            self.is_factory, self.other_factory = True, loop.get_task_factory()
            loop.set_task_factory(self._create_task)

        async def run() -> None:
            await call()

        return MeasuredCoroutine(run(), account, None)

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if (parent := active()) and asyncio.iscoroutine(coroutine):
            coroutine = MeasuredCoroutine(coroutine, parent.account, parent)
        # A factory that came later calls ours, which must then stay.
        if not self.ledger.open_accounts and loop.get_task_factory() == self._create_task:
            loop.set_task_factory(self.other_factory)
            self.is_factory = False
        if self.other_factory:
            return self.other_factory(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)


def measure_executors() -> None:
    """For `asyncio.to_thread` and its like."""
    executor: Any = ThreadPoolExecutor
    submit = executor.submit

    @wraps(submit)
    def submit_measured(pool: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        is_plain = type(pool) is ThreadPoolExecutor  # a subclass may pickle the function
        return submit(pool, measured_job(function) if is_plain else function, *args, **options)

    executor.submit = submit_measured


def measured_job(function: Callable[..., Any]) -> Callable[..., Any]:
    if not (parent := active()):
        return function
    account, asked = parent.account, perf_counter()
    runner = Runner(account, parent, tuple)
    runner.doing = "thread"
    account.ledger.budget.steps -= 1

    def job(*args: Any, **options: Any) -> Any:
        runner.take_thread()
        token = current.set(runner)
        try:
            return function(*args, **options)
        finally:
            current.reset(token)
            if account.is_open:
                account.spent["thread"] += runner.began - asked
            runner.leave_thread(function)

    return job
