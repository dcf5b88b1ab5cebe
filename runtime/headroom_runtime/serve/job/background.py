"""The threads, processes and tasks that a job starts. Python exits 0 whatever becomes of them."""

import asyncio
import gc
import logging
import multiprocessing
import multiprocessing.util
import sys
import threading
from contextlib import suppress
from typing import Any

from headroom_runtime.telemetry.heap import instances

log = logging.getLogger("job")


class Background:
    def __init__(self) -> None:
        self.has_failed = False
        # Python's own hooks print past the formatter, which keeps secrets out of a traceback.
        threading.excepthook = self._on_thread_error
        sys.unraisablehook = self._on_unraisable

    def _fail(self, message: str, error: BaseException | None = None) -> None:
        self.has_failed = True
        log.error("%s", message, exc_info=error)

    def _on_thread_error(self, caught: threading.ExceptHookArgs) -> None:
        if isinstance(caught.exc_value, SystemExit) and not caught.exc_value.code:
            return
        if caught.thread and not caught.thread.daemon:
            self._fail(f"the thread {caught.thread.name} failed", caught.exc_value)
        else:
            log.error("a daemon thread failed", exc_info=caught.exc_value)

    def _on_unraisable(self, caught: "sys.UnraisableHookArgs") -> None:
        log.error("Python ignored an exception", exc_info=caught.exc_value)

    def on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if isinstance(task := context.get("future"), asyncio.Task):  # nothing awaited it
            self._fail(f"the task {_name_of(task)} failed", context.get("exception"))
        else:
            loop.default_exception_handler(context)

    async def wait_for_tasks(self, seconds: float) -> None:
        """`asyncio.run` would cancel them in silence. The wait has a limit, as some never end."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while left := asyncio.all_tasks() - {asyncio.current_task()}:
            names = ", ".join(sorted(set(map(_name_of, left))))
            log.info("waiting for the tasks that it left running: %s", names)
            done, pending = await asyncio.wait(left, timeout=deadline - loop.time())
            for task in done:
                if not task.cancelled() and (error := task.exception()):
                    self._fail(f"the task {_name_of(task)} failed", error)
            if pending:
                names = ", ".join(sorted(set(map(_name_of, pending))))
                self._fail(
                    f"GRACEFUL_TIMEOUT is over, so these tasks are cancelled: {names}. "
                    "Await or cancel each task before the function returns"
                )
                return

    def wait(self) -> None:
        """Python's own steps at exit, taken early so that the exit status can depend on them."""
        children = multiprocessing.active_children()
        gc.collect()  # a failed task reports itself when it is freed
        futures = [each for each in instances("concurrent.futures", "Future") if not each.done()]
        threading._shutdown()  # type: ignore[attr-defined]
        for future in futures:
            if future.done() and not future.cancelled() and (error := future.exception()):
                self._fail("a call that it left to an executor failed", error)
        has_pool = any(child.daemon for child in multiprocessing.active_children())
        results = instances("multiprocessing.pool", "AsyncResult")
        if has_pool and not all(result.ready() for result in results):
            self._fail("a Pool's unfinished work is dropped; call its close() and join()")
        multiprocessing.util._exit_function()  # type: ignore[attr-defined]
        for child in children:
            with suppress(ValueError):  # a thread has closed it, and so has seen how it ended
                if child.exitcode and not child.daemon:
                    self._fail(f"the process {child.name} ended with status {child.exitcode}")


def _name_of(task: "asyncio.Task[Any]") -> str:
    return getattr(task.get_coro(), "__qualname__", task.get_name())
