"""Make the same waits on threads, greenlets or tasks, and print how each ended."""

import sys

if sys.argv[1] == "gevent":
    from gevent import monkey

    monkey.patch_all()

import asyncio
import json
import threading
import time

from headroom_runtime.admission.async_pool import AsyncPool
from headroom_runtime.admission.pool_queue import Ticket
from headroom_runtime.admission.pools import BlockingPool

# A name, whether it is committed, and its own timeout. Each comes while the only place is taken.
WAITERS = [("fresh", False, 60), ("impatient", True, 0.05), ("committed", True, 60)]
outcomes = {}


def on_threads():
    pool = BlockingPool("test", 1, 0.3)

    def wait(name, is_committed, timeout):
        ticket = Ticket(is_committed=is_committed)
        outcomes[name] = pool.enter(ticket) or pool.wait(ticket, timeout)
        pool.leave(ticket)

    pool.enter(holder := Ticket())
    threads = [threading.Thread(target=wait, args=each) for each in WAITERS]
    for thread in threads:
        thread.start()
    while len(outcomes) < 2:
        time.sleep(0.01)
    pool.leave(holder)
    for thread in threads:
        thread.join()
    return pool


async def on_tasks():
    pool = AsyncPool("test", 1, 0.3)

    async def wait(name, is_committed, timeout):
        ticket = Ticket(is_committed=is_committed)
        outcomes[name] = pool.enter(ticket) or await pool.wait(ticket, timeout)
        pool.leave(ticket)

    pool.enter(holder := Ticket())
    tasks = [asyncio.create_task(wait(*each)) for each in WAITERS]
    while len(outcomes) < 2:
        await asyncio.sleep(0.01)
    pool.leave(holder)
    await asyncio.gather(*tasks)
    return pool


queue = (asyncio.run(on_tasks()) if sys.argv[1] == "asyncio" else on_threads()).queue
print(json.dumps([outcomes, queue.held, queue.waiting()]))
