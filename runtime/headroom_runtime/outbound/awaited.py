"""The client for `async def` code."""

import asyncio
from functools import lru_cache
from math import inf
from typing import Any

import httpx2

from headroom_runtime.admission.tasks import AsyncPool
from headroom_runtime.outbound import forks
from headroom_runtime.outbound.call import Call, Hosts, client_options
from headroom_runtime.telemetry.costs.accounts import Waiting


class AsyncClient(httpx2.AsyncClient):
    def __init__(self, **options: Any) -> None:
        super().__init__(**client_options() | options)
        self.hosts = Hosts(AsyncPool)
        forks.clients.add(self)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        call = Call(request, self.hosts, self.timeout)
        places, ticket = call.host.places, call.ticket
        try:
            with Waiting("outbound"):
                if not (places.enter(ticket) or await places.wait(ticket, call.patience())):
                    raise call.refusal()
                return await self._send_with_retries(call, **options)
        finally:
            places.leave(ticket)

    async def _send_with_retries(self, call: Call[AsyncPool], **options: Any) -> httpx2.Response:
        while True:
            try:
                reply = await self._try(call, **options)
            except httpx2.TransportError as error:
                if (pause := call.end_try(error)) is None:
                    raise
            else:
                if (pause := call.end_try(reply)) is None:
                    return reply
                await reply.aclose()
            await asyncio.sleep(pause)

    async def _try(self, call: Call[AsyncPool], **options: Any) -> httpx2.Response:
        call.begin_try()
        try:
            async with asyncio.timeout(left if (left := call.time_left()) < inf else None):
                return await super().send(call.request, **options)
        except TimeoutError:
            raise call.overdue() from None


@lru_cache(4)  # a worker has one loop, but each test may have its own
def _client_of(_loop: asyncio.AbstractEventLoop) -> AsyncClient:
    return AsyncClient()


def async_client() -> AsyncClient:
    """The running loop's own. Do not close it."""
    return _client_of(asyncio.get_running_loop())
