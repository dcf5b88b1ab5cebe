"""Wait in a `PoolQueue`, on behalf of the running request. This needs no run folder."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from math import inf
from time import monotonic
from weakref import ref

from headroom_runtime.admission.policy.shedder import shared_clock
from headroom_runtime.admission.pool_queue import PoolQueue, Ticket


class Handler:
    """What pools and clients know of the request that they work for. See worker/request.py."""

    stage = "working"  # then "streaming" once its reply has begun, and then "replied"
    can_be_shed = False  # if not, its waits are first come, first served
    served_by: "tuple[Pool, ...]" = ()  # those in which it has had a place
    thread: int | None = None  # while it runs on one
    owner: int | None = None  # under WSGI, the one thread or greenlet that works for it
    open_transactions = 0  # under asyncio, where a reply may begin before they end
    has_stored = False  # so that a retry would store it twice
    name: Callable[[], tuple[str, str]]  # the method and the route
    has_client: Callable[[], bool]

    def may_have_stored(self) -> bool:
        """For a transaction that fails, while others of the request may go on to commit."""
        has_others = self.open_transactions > 1
        return self.has_stored or (has_others and self.name()[0] not in ("GET", "HEAD"))

    def time_left(self) -> float:
        """For its calls to other services."""
        return inf

    def may_be_thinking(self) -> bool:
        """Whether it gives a stream, and has been silent for less than STREAM_TIMEOUT."""
        return False


current_handler: ContextVar[Handler | None] = ContextVar("current_handler", default=None)
_pools: "list[ref[Pool]]" = []  # a list, as another thread may add to it while it is read


def running_handler() -> Handler | None:
    """A WSGI app's background job is no part of its request, even in a copy of its Context."""
    handler = current_handler.get()
    return handler if handler and handler.owner in (None, threading.get_ident()) else None


def all_pools() -> "list[Pool]":
    return [pool for each in _pools if (pool := each())]


class Pool:
    lock: AbstractContextManager[object] = nullcontext()  # an event loop needs none

    def __init__(self, reason: str, size: float, limit: float, is_watched: bool = True) -> None:
        """A watched one is in the worker's reports, and gets it replaced if it stays stuck."""
        self.reason, self.queue = reason, PoolQueue(size, limit, shared_clock())
        self.refused_at = -inf
        self.unreported = 0  # refusals that the app answers for itself; nginx counts the rest
        if is_watched:
            _pools.append(ref(self, _pools.remove))

    def waiting(self) -> int:
        with self.lock:
            return self.queue.waiting()

    def holders(self) -> list[object]:
        with self.lock:
            return self.queue.holders()

    def ticket(self) -> Ticket:
        """For the running request. Only its first wait here can be cut short."""
        handler = running_handler()
        if not (handler and handler.can_be_shed):
            return Ticket(is_committed=True)
        route = " ".join(handler.name())
        if handler.stage != "working":  # in the route's own lane, it would starve new requests
            return Ticket(f"{route} {handler.stage}", True, handler)
        return Ticket(route, self in handler.served_by, handler)

    def enter(self, ticket: Ticket) -> bool:
        """Whether it has a place already. If not, `wait`. In any case, `leave` at the end."""
        with self.lock:
            self.queue.enter(ticket)
        return bool(ticket.is_admitted) and self._outcome(ticket)

    def seize(self, ticket: Ticket) -> None:
        with self.lock:
            self.queue.seize(ticket)

    def leave(self, ticket: Ticket) -> None:
        with self.lock:
            self.queue.leave(ticket)

    def _outcome(self, ticket: Ticket) -> bool:
        if ticket.is_admitted is None:
            with self.lock:
                self.queue.offer_spare(ticket)
        if not ticket.is_admitted:
            self.refused_at = monotonic()
        elif isinstance(handler := ticket.holder, Handler) and not ticket.is_committed:
            handler.served_by += (self,)
        return bool(ticket.is_admitted)

    def _sleep_time(self, ticket: Ticket, deadline: float) -> float | None:
        seconds = min(self.queue.time_left(ticket), deadline - monotonic())
        return max(seconds, 0.001) if seconds < inf else None


class BlockingPool(Pool):
    """For threads, and for greenlets once gevent has patched `threading`."""

    def __init__(self, reason: str, size: float, limit: float, is_watched: bool = True) -> None:
        super().__init__(reason, size, limit, is_watched)
        self.lock = threading.Lock()

    def wait(self, ticket: Ticket, at_most: float = inf) -> bool:
        deadline, decided = monotonic() + at_most, threading.Event()
        ticket.wake = decided.set
        while ticket.is_admitted is None and monotonic() < deadline:
            if not decided.wait(self._sleep_time(ticket, deadline)):
                with self.lock:
                    self.queue.settle()
        return self._outcome(ticket)
