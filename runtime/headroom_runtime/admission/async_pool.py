"""Wait in a `PoolQueue` under asyncio."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic

from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import Pool


class AsyncPool(Pool):
    async def wait(self, ticket: Ticket, at_most: float = inf) -> bool:
        deadline, decided = monotonic() + at_most, asyncio.Event()
        ticket.wake = decided.set
        while ticket.is_admitted is None and monotonic() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._sleep_time(ticket, deadline)):
                    await decided.wait()
            if ticket.is_admitted is None:
                self.queue.settle()
        return self._outcome(ticket)
