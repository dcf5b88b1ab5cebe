"""The client for `async def` code."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache
from math import inf
from ssl import SSLContext
from typing import Any

import httpx2

from headroom_runtime.admission.async_pool import AsyncPool
from headroom_runtime.admission.pools import current_handler
from headroom_runtime.outbound import forks
from headroom_runtime.outbound.call import Call, Hosts, Slots, with_defaults
from headroom_runtime.telemetry.costs.accounts import Waiting

# A client's connections refer to their loop, so a table of clients would keep every loop alive.
ON_THE_LOOP = "headroom_client"


class AsyncClient(httpx2.AsyncClient):
    def __init__(self, **options: Any) -> None:
        super().__init__(**with_defaults(options))
        self.hosts, self.slots = Hosts(), Slots(AsyncPool, options)
        forks.reset_in_children(self)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # Not `running_handler`, as a WSGI app's async view runs on another thread than its request.
        call = Call(request, self, self.slots, current_handler.get())
        try:
            with Waiting("outbound"):
                for seconds in call.waits():
                    await call.slots.wait(call.ticket, seconds)
                while True:
                    with call.attempt():
                        reply = await self._try(call, **options)
                        if not call.will_retry(reply):
                            return reply
                        await reply.aclose()
                    await asyncio.sleep(call.pause)
        finally:
            call.slots.leave(call.ticket)

    async def _try(self, call: Call[AsyncPool], **options: Any) -> httpx2.Response:
        def cut_if_still_due() -> None:
            if call.time_left() < inf:
                deadline.reschedule(0)

        left, loop = call.time_left(), asyncio.get_running_loop()
        timer = loop.call_later(left, cut_if_still_due) if left < inf else None
        try:
            async with asyncio.timeout(None) as deadline:
                return await super().send(call.request, **options)
        except TimeoutError:
            raise call.overdue() from None
        finally:
            if timer:
                timer.cancel()


@cache
def _shared_by_loops(_pid: int) -> tuple[SSLContext, Hosts]:
    """Loading the certificates is nearly all that a new client costs."""
    return httpx2.create_ssl_context(), Hosts()


async def _until_the_loop_ends(loop: asyncio.AbstractEventLoop) -> AsyncIterator[None]:
    """A loop has no hook for its end, but it does close the async generators that have begun."""
    try:
        yield
    finally:
        client, _ = vars(loop).pop(ON_THE_LOOP)
        await client.aclose()


def async_client() -> AsyncClient:
    """The running loop's own. Do not close it.

    An ASGI worker has one loop, but `asyncio.run` and Flask's async views make one each time.
    """
    loop = asyncio.get_running_loop()
    if ON_THE_LOOP not in vars(loop):
        certificates, hosts = _shared_by_loops(os.getpid())
        made, closer = AsyncClient(verify=certificates), _until_the_loop_ends(loop)
        made.hosts = hosts
        with suppress(StopIteration):
            anext(closer).__await__().send(None)
        vars(loop)[ON_THE_LOOP] = made, closer
    client: AsyncClient = vars(loop)[ON_THE_LOOP][0]
    return client
