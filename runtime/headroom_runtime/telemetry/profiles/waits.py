"""Tell from its stack what a request waits for, where no wrapped library has said."""

from collections.abc import Sequence
from types import FrameType
from weakref import WeakKeyDictionary

from headroom_runtime.telemetry.costs import stacks
from headroom_runtime.telemetry.costs.accounts import Runner

# Functions in which a caller waits for a place, and not yet for what the pool leads to.
OUR_POOLS = {"AsyncPool.wait", "BlockingPool.wait"}
POOLS = {
    "Semaphore.acquire",
    "CapacityLimiter.acquire_on_behalf_of",  # anyio
    "AsyncPoolRequest.wait_for_connection",  # httpx
    "PoolRequest.wait_for_connection",
    "HTTPConnectionPool._get_conn",  # urllib3, and so requests
    "BaseConnector._wait_for_available_connection",  # aiohttp
    "BlockingConnectionPool.get_connection",  # redis
    "Pool._acquire",  # asyncpg
    "WaitingClient.wait",  # psycopg_pool
    "AsyncClient.wait",
}
# In SQLAlchemy's pool, which hides its own frames from a task's stack.
DATABASE_POOL = {"Queue.get", "wait_for"}
CONNECTING = {"connect", "__connect", "create_connection"}
LOCKING = {"acquire", "__enter__", "flock", "lockf"}

_last_waiter = WeakKeyDictionary[object, int]()


def what_for(runner: Runner, frames: Sequence[FrameType]) -> str:
    """One of "lock", "pool" for the app's own, "our_pool", or nothing."""
    names = {frame.f_code.co_qualname for frame in frames}
    if names & OUR_POOLS:
        return "our_pool"
    if not frames or frames[-1].f_code.co_name in CONNECTING:
        return ""
    if names & POOLS:
        return "pool"
    if runner.doing == "connection":
        is_connecting = any(name.endswith(("Connection.connect", ".__connect")) for name in names)
        return "pool" if names & DATABASE_POOL and not is_connecting else ""
    if runner.doing:
        return ""
    if any(_is_a_shared_queue(frame, runner) for frame in frames[-2:]):
        return "pool"
    # A lock that is written in C has no frame. Its caller's instruction shows it.
    is_locking = any(frame.f_code.co_name == "acquire" for frame in frames)
    on_line = stacks.names_on_line(frames[-1].f_code, frames[-1].f_lasti)
    return "lock" if is_locking or on_line & LOCKING else ""


def _is_a_shared_queue(frame: FrameType, runner: Runner) -> bool:
    """A queue that several requests take from is a pool. One of its own brings a result."""
    if frame.f_code.co_qualname != "Queue.get":
        return False
    request = id(runner.account)
    return _last_waiter.setdefault(frame.f_locals["self"], request) != request
