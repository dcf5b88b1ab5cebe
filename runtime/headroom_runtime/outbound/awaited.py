"""The client for `async def` code."""

import asyncio
from functools import lru_cache
from math import inf
from typing import Any

import httpx2

from headroom_runtime.admission.async_pool import AsyncPool
from headroom_runtime.outbound import forks
from headroom_runtime.outbound.call import Call, Hosts, client_options
from headroom_runtime.telemetry.costs.accounts import Waiting


class AsyncClient(httpx2.AsyncClient):
    def __init__(self, **options: Any) -> None:
        super().__init__(**client_options() | options)
        self.hosts = Hosts(AsyncPool)
        forks.reset_in_children(self)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        call = Call(request, self.hosts, self)
        slots, ticket = call.host.slots, call.ticket
        try:
            with Waiting("outbound"):
                if not (slots.enter(ticket) or await slots.wait(ticket, call.pool_timeout())):
                    raise call.refusal()
                while True:
                    with call.attempt():
                        reply = await self._try(call, **options)
                        if not call.will_retry(reply):
                            return reply
                        await reply.aclose()
                    await asyncio.sleep(call.pause)
        finally:
            slots.leave(ticket)

    async def _try(self, call: Call[AsyncPool], **options: Any) -> httpx2.Response:
        left = call.time_left()
        try:
            async with asyncio.timeout(left if left < inf else None):
                return await super().send(call.request, **options)
        except TimeoutError:
            raise call.overdue() from None


# A worker has one loop, but each test may have its own.
_client_of = lru_cache(4)(lambda _loop: AsyncClient())


def async_client() -> AsyncClient:
    """The running loop's own. Do not close it."""
    return _client_of(asyncio.get_running_loop())
