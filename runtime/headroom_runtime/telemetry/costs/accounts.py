"""Add up what one request costs. Greenlets, tasks and threads only say when they run.

An account belongs to a request. A strand is a greenlet, task or thread's job that works for it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from threading import get_ident
from time import perf_counter, thread_time
from types import CodeType, FrameType

from headroom_runtime.telemetry.costs import clocks
from headroom_runtime.telemetry.costs.budget import budget

Stack = tuple[tuple[CodeType, int], ...]  # each frame's code and line, outermost first


class Account:
    def __init__(self, name: Callable[[], tuple[str, str]], weight: float, queued: float) -> None:
        """`name` gives the method and the route. `weight` is how many requests this stands for."""
        self.name, self.weight, self.began = name, weight, perf_counter() - queued
        self.spent: defaultdict[str, float] = defaultdict(float, queue=max(queued, 0))
        self.strands: set[Strand] = set()
        self.queried_from: dict[Stack, int] = {}
        self.connections = 0
        self.is_open = True


class Strand:
    # Set for a job in a thread: the thread, its CPU clock, and that clock at the last sample.
    thread: int | None = None
    clock: int | None = None
    sampled_cpu = 0.0
    last_seen: Stack = ()

    doing: str | None = None  # "thread", "connection", "query" or "outbound"
    verb = ""  # of the query that it is running
    parked_at = 0.0

    def __init__(
        self, account: Account, parent: "Strand | None", frames: Callable[[], Iterable[FrameType]]
    ) -> None:
        """`frames` says where it is parked, outermost first."""
        self.account, self.parent, self.frames = account, parent, frames
        self.seen_running: list[tuple[Stack, str, float]] = []
        account.strands.add(self)

    def take_thread(self) -> None:
        """Call on the thread, and `leave_thread` when the job ends."""
        self.began, self.first_cpu = perf_counter(), thread_time()
        self.sampled_cpu, self.doing, self.thread = self.first_cpu, None, get_ident()
        if hasattr(time, "pthread_getcpuclockid"):
            self.clock = time.pthread_getcpuclockid(self.thread)

    def leave_thread(self, function: object) -> None:
        self.account.strands.discard(self)
        if self.account.is_open:
            self.account.spent["held_thread"] += perf_counter() - self.began
            self.account.spent["cpu"] += thread_time() - self.first_cpu
            listener.on_job_end(self, function)


class Listener:
    """Hears what only a profile needs. The sampler takes its place while someone asks."""

    def on_close(self, account: Account) -> None: ...

    def on_query(self, strand: Strand) -> None: ...

    def on_blocked(self, strand: Strand, share: float) -> None: ...

    def on_job_end(self, strand: Strand, function: object) -> None: ...


current: ContextVar[Strand | None] = ContextVar("strand", default=None)
listener = Listener()
open_accounts: set[Account] = set()
running: Strand | None = None  # on the event loop
_since: clocks.Reading = (0, 0, 0, 0)


def open_account(name: Callable[[], tuple[str, str]], weight: float, queued: float) -> Account:
    open_accounts.add(account := Account(name, weight, queued))
    return account


def close(account: Account) -> None:
    if running and running.account is account:
        switch_to(None)
    named = account.name()
    account.name, account.is_open = lambda: named, False  # a job may outlive the request's data
    account.spent["total"] = perf_counter() - account.began
    open_accounts.discard(account)
    for strand in tuple(account.strands):
        strand.frames = tuple
    account.strands.clear()
    listener.on_close(account)


def active() -> Strand | None:
    strand = current.get()
    return strand if strand and strand.account.is_open else None


def switch_to(strand: Strand | None) -> Strand | None:
    """The event loop turns to this strand, or to work that is not measured. Gives the last one."""
    global running, _since
    last, running = running, None
    if last:
        cpu, starved, blocked = clocks.since(_since)
        spent = last.account.spent
        spent["cpu"] += cpu
        if starved or blocked:
            spent["starved"] += starved
            spent["blocked"] += blocked
        if cpu + blocked > spent["longest_step"]:
            spent["longest_step"] = cpu + blocked
        if last.seen_running:
            listener.on_blocked(last, blocked and blocked / (cpu + starved + blocked))
        last.parked_at = perf_counter()
    if strand and strand.account.is_open:
        budget.steps -= 1
        if strand.doing:
            strand.account.spent[strand.doing] += perf_counter() - strand.parked_at
        _since = clocks.read()
        running = strand
    return last


class Waiting:
    """Says what the code in the block waits for. In nested blocks, the outermost one counts."""

    def __init__(self, kind: str, statement: object = None) -> None:
        self.kind, self.statement = kind, statement

    def __enter__(self) -> None:
        strand = active()
        self.strand = strand = None if strand is None or strand.doing else strand
        if not strand:
            return
        strand.doing, strand.verb = self.kind, ""
        if self.statement is not None:
            strand.account.spent["queries"] += 1
            strand.verb = _verb(self.statement)
            listener.on_query(strand)
        if strand.thread:  # on the loop, `switch_to` counts the time
            self.idle = perf_counter() - thread_time()

    def __exit__(self, *_: object) -> None:
        if strand := self.strand:
            strand.doing = None
            if strand.thread:
                strand.account.spent[self.kind] += perf_counter() - thread_time() - self.idle


def _verb(statement: object) -> str:
    """One of a few fixed words, as the statement itself may hold users' data."""
    if not isinstance(statement, str):
        return ""
    if "FOR UPDATE" in statement[-60:].upper():
        return "SELECT FOR UPDATE"
    word = statement.lstrip()[:6].upper()
    return word if word in ("SELECT", "INSERT", "UPDATE", "DELETE") else ""
