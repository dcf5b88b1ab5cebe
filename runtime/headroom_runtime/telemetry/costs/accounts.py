"""Add up what one request costs. Greenlets, tasks and threads only say when they run.

An account belongs to a request. A runner is a greenlet, task or thread's job that works for it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from threading import get_ident
from time import perf_counter, thread_time
from types import CodeType, FrameType

from headroom_runtime.telemetry.costs import clocks
from headroom_runtime.telemetry.costs.budget import Budget

Stack = tuple[tuple[CodeType, int], ...]  # each frame's code and line, outermost first


class LateName:
    """A request's name, for a sample that may be taken before it has reached its route."""

    weight = 1.0  # how many requests this stands for

    def __init__(self, name: Callable[[], tuple[str, str]]) -> None:
        """`name` gives the method and the route."""
        self.name, self.is_open = name, True

    def close(self) -> None:
        named = self.name()
        self.name, self.is_open = lambda: named, False  # a job may outlive the request's data


class Account(LateName):
    def __init__(
        self, ledger: "Ledger", name: Callable[[], tuple[str, str]], weight: float, queued: float
    ) -> None:
        super().__init__(name)
        self.ledger, self.weight = ledger, weight
        self.began = perf_counter() - queued
        self.spent: defaultdict[str, float] = defaultdict(float, queue=max(queued, 0))
        self.runners: set[Runner] = set()
        self.queried_from: dict[Stack, int] = {}
        self.connections = 0
        ledger.open_accounts.add(self)


class Runner:
    # Set for a job in a thread: the thread, its CPU clock, and that clock at the last sample.
    thread: int | None = None
    clock: int | None = None
    sampled_cpu = 0.0
    last_seen: Stack = ()

    doing: str | None = None  # "thread", "connection", "query" or "outbound"
    verb = ""  # of the query that it is running
    parked_at = 0.0

    def __init__(
        self, account: Account, parent: "Runner | None", frames: Callable[[], Iterable[FrameType]]
    ) -> None:
        """`frames` says where it is parked, outermost first."""
        self.account, self.parent, self.frames = account, parent, frames
        self.seen_running: list[tuple[Stack, str, float]] = []
        account.runners.add(self)

    def take_thread(self) -> None:
        """Call on the thread, and `leave_thread` when the job ends."""
        self.began, self.first_cpu = perf_counter(), thread_time()
        self.sampled_cpu, self.doing, self.thread = self.first_cpu, None, get_ident()
        if hasattr(time, "pthread_getcpuclockid"):
            self.clock = time.pthread_getcpuclockid(self.thread)

    def leave_thread(self, function: object) -> None:
        self.account.runners.discard(self)
        if self.account.is_open:
            self.account.spent["held_thread"] += perf_counter() - self.began
            self.account.spent["cpu"] += thread_time() - self.first_cpu
            self.account.ledger.listener.on_job_end(self, function)


class Listener:
    """Hears what only a profile needs. The sampler takes its place while someone asks."""

    def on_close(self, account: Account) -> None: ...

    def on_query(self, runner: Runner, statement: object) -> None: ...

    def on_blocked(self, runner: Runner, share: float) -> None: ...

    def on_job_end(self, runner: Runner, function: object) -> None: ...

    def on_timer(self, frame: FrameType | None) -> None: ...


class Ledger:
    """A worker's open accounts, and which runner has its event loop."""

    def __init__(self) -> None:
        self.budget, self.listener = Budget(), Listener()
        self.open_accounts: set[Account] = set()
        self.running: Runner | None = None
        self._since: clocks.Reading = (0, 0, 0, 0)

    def close(self, account: Account) -> None:
        if self.running and self.running.account is account:
            self.switch_to(None)
        account.close()
        account.spent["total"] = perf_counter() - account.began
        self.open_accounts.discard(account)
        for runner in tuple(account.runners):
            runner.frames = tuple
        account.runners.clear()
        self.listener.on_close(account)

    def switch_to(self, runner: Runner | None) -> Runner | None:
        """The event loop turns to this runner, or to unmeasured work. Gives the last one."""
        last, self.running = self.running, None
        if last:
            cpu, starved, blocked = clocks.since(self._since)
            spent = last.account.spent
            spent["cpu"] += cpu
            if starved or blocked:
                spent["starved"] += starved
                spent["blocked"] += blocked
            if cpu + blocked > spent["longest_step"]:
                spent["longest_step"] = cpu + blocked
            if last.seen_running:
                self.listener.on_blocked(last, blocked and blocked / (cpu + starved + blocked))
            last.parked_at = perf_counter()
        if runner and runner.account.is_open:
            self.budget.steps -= 1
            if runner.doing:
                runner.account.spent[runner.doing] += perf_counter() - runner.parked_at
            self._since = clocks.read()
            self.running = runner
        return last

    def on_timer(self, _number: int, frame: FrameType | None) -> None:
        with suppress(RecursionError):  # it interrupts the app, which must see no error of ours
            self.listener.on_timer(frame)


current: ContextVar[Runner | None] = ContextVar("runner", default=None)


def active() -> Runner | None:
    runner = current.get()
    return runner if runner and runner.account.is_open else None


class Waiting:
    """Says what the code in the block waits for. In nested blocks, the outermost one counts."""

    def __init__(self, kind: str, statement: object = None) -> None:
        self.kind, self.statement = kind, statement

    def __enter__(self) -> None:
        runner = active()
        self.runner = runner = None if runner is None or runner.doing else runner
        if not runner:
            return
        runner.doing, runner.verb = self.kind, ""
        if self.statement is not None:
            runner.account.spent["queries"] += 1
            runner.verb = _verb(self.statement)
            runner.account.ledger.listener.on_query(runner, self.statement)
        if runner.thread:  # on the loop, `switch_to` counts the time
            self.idle = perf_counter() - thread_time()

    def __exit__(self, *_: object) -> None:
        if runner := self.runner:
            runner.doing = None
            if runner.thread:
                runner.account.spent[self.kind] += perf_counter() - thread_time() - self.idle


def _verb(statement: object) -> str:
    """One of a few fixed words, as the statement itself may hold users' data."""
    if not isinstance(statement, str):
        return ""
    if "FOR UPDATE" in statement[-60:].upper():
        return "SELECT FOR UPDATE"
    word = statement.lstrip()[:6].upper()
    return word if word in ("SELECT", "INSERT", "UPDATE", "DELETE") else ""
