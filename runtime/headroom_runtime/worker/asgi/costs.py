"""Tell the accounts when an ASGI request's tasks run."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from headroom_runtime.telemetry.costs import accounts, stacks
from headroom_runtime.telemetry.costs.accounts import Account, Strand, current

_is_factory = False
_other_factory: Any = None


class Stepped(Coroutine[Any, Any, Any]):
    """Stands in for a coroutine, as asyncio has no hook round the steps of a task."""

    def __init__(self, coroutine: Any, account: Account, parent: Strand | None) -> None:
        self.coroutine = coroutine
        self.strand = Strand(account, parent, lambda: stacks.awaiting(coroutine))

    def _step(self, advance: Callable[..., Any], *arguments: Any) -> Any:
        if current.get() is not self.strand:
            current.set(self.strand)
        outer = accounts.switch_to(self.strand)
        try:
            return advance(*arguments)
        except BaseException:  # which includes its return
            self.strand.account.strands.discard(self.strand)
            raise
        finally:
            accounts.switch_to(outer)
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


def _create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    if (parent := accounts.active()) and asyncio.iscoroutine(coroutine):
        coroutine = Stepped(coroutine, parent.account, parent)
    if _other_factory:
        return _other_factory(loop, coroutine, **options)
    return asyncio.Task(coroutine, loop=loop, **options)


async def measure(call: Callable[[], Awaitable[None]], account: Account) -> None:
    """Run the app, and close the account."""
    global _is_factory, _other_factory
    loop = asyncio.get_running_loop()
    # anyio must be able to tell an eager factory, so the tasks of one go unmeasured.
    if not _is_factory and "eager" not in repr(factory := loop.get_task_factory()):
        _is_factory, _other_factory = True, factory
        loop.set_task_factory(_create_task)

    async def run() -> None:
        await call()

    try:
        await Stepped(run(), account, None)
    finally:
        accounts.close(account)
        # A factory that came later calls ours, which must then stay.
        if not accounts.open_accounts and loop.get_task_factory() is _create_task:
            loop.set_task_factory(_other_factory)
            _is_factory = False
