"""Sample the stacks of the loop's CPU, and of the requests that are being measured.

CPU time is sampled by a timer signal, as a thread would get the GIL only where the loop waits.
That same bias makes a thread right for finding waits and blocking calls.
"""

import inspect
import logging
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from random import Random
from types import FrameType
from typing import Any

from headroom_runtime.redaction.sql_text import fingerprint
from headroom_runtime.telemetry.costs import accounts, stacks
from headroom_runtime.telemetry.costs.accounts import (
    Account,
    LateName,
    Ledger,
    Listener,
    Runner,
    Stack,
)
from headroom_runtime.telemetry.heap import reading_other_threads
from headroom_runtime.telemetry.profiles import waits
from headroom_runtime.telemetry.profiles.background import Background

CPU_INTERVAL = 0.015
RUNNERS_AT_A_LOOK = 3
# A thread that used less than this since it was last seen is taken to be waiting.
LEAST_THREAD_CPU = 0.001

# The kind, its detail, whether it holds a connection, whether a thread, and the stack.
Place = tuple[str, str, bool, bool, Stack]


class Sampler(Listener, logging.Handler):
    """Make it and stop it on the loop's thread. Another thread calls `look`, and takes the rest."""

    def __init__(
        self,
        ledger: Ledger,
        loop_thread: int,
        background: Background,
        request_in_hand: Callable[[], Any],
    ) -> None:
        logging.Handler.__init__(self, logging.ERROR)
        self.ledger, self.background, self.request_in_hand = ledger, background, request_in_hand
        self.loop_thread, self.random, self.cpu = loop_thread, Random(), time.thread_time()
        self.samples: deque[tuple[LateName, Place, float]] = deque(maxlen=50_000)
        self.closed: deque[Account] = deque(maxlen=50_000)
        ledger.listener = self
        logging.getLogger().addHandler(self)
        handler = signal.getsignal(signal.SIGPROF)
        self.has_timer = handler in (signal.SIG_DFL, ledger.on_timer)  # or the app has a profiler
        if self.has_timer:
            signal.signal(signal.SIGPROF, ledger.on_timer)
            signal.siginterrupt(signal.SIGPROF, False)
            signal.setitimer(signal.ITIMER_PROF, CPU_INTERVAL, CPU_INTERVAL)

    def stop(self) -> None:
        if self.has_timer:
            signal.setitimer(signal.ITIMER_PROF, 0)
        logging.getLogger().removeHandler(self)
        self.background.stop()
        self.ledger.listener = Listener()

    def _add(self, runner: Runner, kind: str, stack: Stack, value: float, detail: str = "") -> None:
        account = runner.account
        place = kind, detail, account.connections > 0, bool(runner.thread), stack
        self.samples.append((account, place, value))

    def on_timer(self, frame: FrameType | None) -> None:
        before, self.cpu = self.cpu, time.thread_time() - self.background.collecting
        used = max(self.cpu - before, 0)
        # Of any request. A full worker measures so few that one of them would outweigh the rest.
        if request := self.request_in_hand():
            request.late_name = request.late_name or LateName(request.name)
            stack = stacks.frozen(stacks.through_greenlets(frame))
            self.samples.append((request.late_name, ("cpu", "", False, False, stack), used))
        else:
            self.background.on_timer(frame, used)

    @reading_other_threads()
    def look(self, seconds: float) -> None:
        """`seconds` have gone by since the last look."""
        frames = sys._current_frames()
        self.background.look_at_loop(frames[self.loop_thread], seconds)
        self.background.look_at_threads(frames)
        if running := self.ledger.running:
            stack = _callers(running) + stacks.frozen(stacks.ending_at(frames[self.loop_thread]))
            running.seen_running.append((stack, running.doing or "", seconds))
        open_accounts = tuple(self.ledger.open_accounts)
        runners = [each for account in open_accounts for each in tuple(account.runners)]
        parents = {runner.parent for runner in runners}  # they wait for their children
        waiting = [x for x in runners if x is not running and (x.doing or x not in parents)]
        chosen = self.random.sample(waiting, min(len(waiting), RUNNERS_AT_A_LOOK))
        for runner in chosen:
            thread = runner.thread
            own = stacks.ending_at(frames.get(thread)) if thread else list(runner.frames())
            if (stack := stacks.frozen(own)) or runner.doing:
                stack = _callers(runner) + stack
                if not self._was_working(runner, stack):
                    value = seconds * len(waiting) / len(chosen)
                    detail = runner.verb if runner.doing == "query" else waits.what_for(runner, own)
                    self._add(runner, runner.doing or "other", stack, value, detail)

    def _was_working(self, runner: Runner, stack: Stack) -> bool:
        """The timer's handler runs on the loop's thread alone, so this samples the others' CPU."""
        if runner.clock is None or runner.doing:
            return False
        cpu = time.clock_gettime(runner.clock)
        if cpu - runner.sampled_cpu < LEAST_THREAD_CPU:
            return False
        self._add(runner, "cpu", stack, cpu - runner.sampled_cpu)
        runner.sampled_cpu, runner.last_seen = cpu, stack
        return True

    def on_job_end(self, runner: Runner, function: object) -> None:
        while isinstance(function, partial):
            function = function.func
        code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
        stack = runner.last_seen or (((code, code.co_firstlineno),) if code else ())
        if stack or function:  # a whole WSGI request that was never seen could be anywhere
            self._add(runner, "cpu", stack, time.thread_time() - runner.sampled_cpu)

    def on_blocked(self, runner: Runner, share: float) -> None:
        seen, runner.seen_running = runner.seen_running, []
        for stack, doing, seconds in seen if share else ():
            self._add(runner, "blocked", stack, seconds * share, doing)

    def on_query(self, runner: Runner, statement: object) -> None:
        stack = _callers(runner) + stacks.frozen(stacks.through_greenlets(sys._getframe(1)))
        self.ledger.budget.steps -= 1
        if isinstance(statement, str):  # so that the database's own log can be traced to this line
            self._add(runner, "statement", stack, 1, fingerprint(statement))
        counts = runner.account.queried_from
        counts[stack] = counts.get(stack, 0) + 1

    def on_close(self, account: Account) -> None:
        self.closed.append(account)
        # All at once, so that a request at the edge of a run cannot skew the ratio of the two.
        self.samples += [
            (account, (kind, "", False, False, stack), value)
            for stack, count in account.queried_from.items()
            for kind, value in (("queries", count), ("first_queries", 1))
        ]

    def emit(self, record: logging.LogRecord) -> None:
        if (runner := accounts.current.get()) and record.exc_info and record.exc_info[0]:
            kind, _, trace = record.exc_info
            stack = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(trace))
            self._add(runner, "exceptions", stack, 1, kind.__name__)


def _callers(runner: Runner) -> Stack:
    """Where the runners that started this one wait."""
    stack: Stack = ()
    parent = runner.parent
    while parent and len(stack) < stacks.DEEPEST:
        stack, parent = stacks.frozen(parent.frames()) + stack, parent.parent
    return stack
