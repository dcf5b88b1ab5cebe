"""Wait in a `Line`, on behalf of the running request. This needs no run folder."""

import threading
from collections import Counter
from collections.abc import Callable
from math import inf
from time import monotonic
from weakref import ref

from headroom_runtime.admission.pool_queue import Line, Ticket


class Handler:
    """A request that is running. Each kind of worker fills these in."""

    refusal = ""  # the reason, if it is not to run
    served_by: tuple[str, ...] = ()  # the pools in which it has had a place
    thread: int | None = None  # while it runs on one
    open_transactions = 0  # under asyncio, where a reply may begin before they end
    has_stored = False  # so that a retry would store it twice

    def name(self) -> tuple[str, str]:
        """The method and the route."""
        raise NotImplementedError

    def stage(self) -> str:
        """One of "working", "streaming" and "replied"."""
        raise NotImplementedError

    def has_client(self) -> bool:
        raise NotImplementedError

    def may_have_stored(self) -> bool:
        """For a transaction that fails, while others of the request may go on to commit."""
        has_others = self.open_transactions > 1
        return self.has_stored or (has_others and self.name()[0] not in ("GET", "HEAD"))

    def time_left(self) -> float:
        """For its calls to other services."""
        return inf


running_handler: Callable[[], Handler | None] = lambda: None  # noqa: E731
# A worker sets both, but this only if it sheds. With none, a wait is first come, first served.
current_handler: Callable[[], Handler | None] = lambda: None  # noqa: E731
app_threads: float = inf  # that blocking handlers share, where they run on real ones
_pools: "list[ref[Pool]]" = []  # a list, as another thread may add to it while it is read
# Refusals that the app answers for itself, by reason. nginx counts the rest.
unreported: Counter[str] = Counter()
# Given a gauge's name and meaning, a number that counts towards it. A worker sets this.
gauge_cell: Callable[[str, str], "memoryview[float] | None"] = lambda *_: None  # noqa: E731


def all_pools() -> "list[Pool]":
    return [pool for each in _pools if (pool := each())]


class Pool:
    def __init__(self, reason: str, size: float, limit: float, is_watched: bool = True) -> None:
        """A watched one is in the worker's reports, and gets it replaced if it stays stuck."""
        self.reason, self.line, self.refused_at = reason, Line(size, limit, monotonic), -inf
        if is_watched:
            _pools.append(ref(self))

    def waiting(self) -> int:
        return self.line.waiting()

    def holders(self) -> list[object]:
        return self.line.holders()

    def ticket(self) -> Ticket:
        """For the running request. Only its first wait here can be cut short."""
        if not (handler := current_handler()):
            return Ticket(is_committed=True)
        is_committed = self.reason in handler.served_by or handler.stage() != "working"
        return Ticket(" ".join(handler.name()), is_committed, handler)

    def seize(self, ticket: Ticket) -> None:
        self.line.seize(ticket)

    def leave(self, ticket: Ticket) -> None:
        """Call for every ticket that has entered."""
        self.line.leave(ticket)

    def _outcome(self, ticket: Ticket) -> bool:
        if not ticket.is_admitted:
            self.refused_at = monotonic()
        elif isinstance(handler := ticket.holder, Handler) and not ticket.is_committed:
            handler.served_by += (self.reason,)
        return bool(ticket.is_admitted)

    def _sleep_time(self, ticket: Ticket, deadline: float) -> float | None:
        seconds = min(self.line.time_left(ticket), deadline - monotonic())
        return max(seconds, 0.001) if seconds < inf else None


class BlockingPool(Pool):
    """For threads, and for greenlets once gevent has patched `threading`."""

    def __init__(self, reason: str, size: float, limit: float, is_watched: bool = True) -> None:
        super().__init__(reason, size, limit, is_watched)
        self.lock = threading.Lock()

    def waiting(self) -> int:
        with self.lock:
            return self.line.waiting()

    def holders(self) -> list[object]:
        with self.lock:
            return self.line.holders()

    def enter(self, ticket: Ticket) -> bool:
        """Whether it has a place already. If not, call `wait`."""
        with self.lock:
            self.line.enter(ticket)
        return bool(ticket.is_admitted) and self._outcome(ticket)

    def wait(self, ticket: Ticket, at_most: float = inf) -> bool:
        deadline, decided = monotonic() + at_most, threading.Event()
        ticket.wake = decided.set
        while ticket.is_admitted is None and monotonic() < deadline:
            if not decided.wait(self._sleep_time(ticket, deadline)):
                with self.lock:
                    self.line.settle()
        return self._outcome(ticket)

    def seize(self, ticket: Ticket) -> None:
        with self.lock:
            self.line.seize(ticket)

    def leave(self, ticket: Ticket) -> None:
        with self.lock:
            self.line.leave(ticket)
