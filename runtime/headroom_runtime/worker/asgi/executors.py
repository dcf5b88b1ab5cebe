"""Queue for an executor, as `asyncio.to_thread` and `run_in_executor` use one."""

import asyncio
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

import uvloop

from headroom_runtime.admission.async_pool import AsyncPool
from headroom_runtime.admission.pools import running_handler
from headroom_runtime.worker.asgi.thread_pool import is_routed, wait_for_thread
from headroom_runtime.worker.state import State


class QueueingLoop(uvloop.Loop):
    """Only a request's first job waits in our queue. The rest go straight to the executor."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state, self.pools = state, WeakKeyDictionary[Executor, AsyncPool]()
        self.set_default_executor(ThreadPoolExecutor(thread_name_prefix="asyncio"))

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self.default_executor = executor

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        submit, pool = super().run_in_executor, self._pool_of(executor or self.default_executor)
        if not pool or (ticket := pool.ticket()).is_committed:
            return submit(executor, func, *args)

        async def run_in_turn(caller: asyncio.Task[Any] | None) -> Any:
            await wait_for_thread(pool, ticket, caller, asyncio.current_task())
            return await submit(executor, func, *args)

        try:
            if pool.enter(ticket):
                future: Any = submit(executor, func, *args)
            else:
                future = self.create_task(run_in_turn(asyncio.current_task(self)))
        except BaseException:
            pool.leave(ticket)
            raise
        future.add_done_callback(lambda _future: pool.leave(ticket))
        return future

    def _pool_of(self, executor: Any) -> AsyncPool | None:
        handler, size = running_handler(), getattr(executor, "_max_workers", 1)
        # Apps count on the order of the jobs of a single thread, so that one is left alone.
        if size == 1 or self.state.is_forked_child or not (handler and is_routed(handler)):
            return None
        if executor not in self.pools:
            self.pools[executor] = AsyncPool("threads", size, self.state.max_queue_time)
        return self.pools[executor]
