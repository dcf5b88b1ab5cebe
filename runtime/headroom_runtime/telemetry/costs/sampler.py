"""Sample the stacks of the requests that are being measured.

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
from contextlib import suppress
from functools import partial
from random import Random
from types import FrameType

from headroom_runtime.telemetry.costs import accounts, stacks
from headroom_runtime.telemetry.costs.accounts import Account, Listener, Stack, Strand
from headroom_runtime.telemetry.costs.budget import budget

CPU_INTERVAL = 0.015
STRANDS_AT_A_LOOK = 3
# A thread that used less than this since it was last seen is taken to be waiting.
LEAST_THREAD_CPU = 0.001

# The kind, the query's verb, whether it holds a connection, whether a thread, and the stack.
Place = tuple[str, str, bool, bool, Stack]


class Sampler(Listener, logging.Handler):
    """Make it and stop it on the loop's thread. Another thread calls `look`, and takes the rest."""

    def __init__(self, loop_thread: int) -> None:
        logging.Handler.__init__(self, logging.ERROR)
        self.loop_thread, self.random, self.cpu = loop_thread, Random(), time.thread_time()
        self.samples: deque[tuple[Account, Place, float]] = deque(maxlen=50_000)
        self.closed: deque[Account] = deque(maxlen=50_000)
        accounts.listener = self
        logging.getLogger().addHandler(self)
        handler = signal.getsignal(signal.SIGPROF)
        self.has_timer = handler in (signal.SIG_DFL, _on_timer)  # or the app has a profiler
        if self.has_timer:
            signal.signal(signal.SIGPROF, _on_timer)
            signal.siginterrupt(signal.SIGPROF, False)
            signal.setitimer(signal.ITIMER_PROF, CPU_INTERVAL, CPU_INTERVAL)

    def stop(self) -> None:
        if self.has_timer:
            signal.setitimer(signal.ITIMER_PROF, 0)
        logging.getLogger().removeHandler(self)
        accounts.listener = Listener()

    def _add(self, strand: Strand, kind: str, stack: Stack, value: float, verb: str = "") -> None:
        account = strand.account
        place = kind, verb, account.connections > 0, bool(strand.thread), stack
        self.samples.append((account, place, value))

    def on_timer(self, frame: FrameType | None) -> None:
        before, self.cpu = self.cpu, time.thread_time()
        if strand := accounts.running:
            stack = _callers(strand) + stacks.frozen(stacks.through_greenlets(frame))
            self._add(strand, "cpu", stack, self.cpu - before)

    def look(self, seconds: float) -> None:
        """`seconds` have gone by since the last look."""
        if not accounts.open_accounts:
            return
        frames = sys._current_frames()
        if running := accounts.running:
            stack = _callers(running) + stacks.frozen(stacks.ending_at(frames[self.loop_thread]))
            running.seen_running.append((stack, running.doing or "", seconds))
        strands = [s for account in tuple(accounts.open_accounts) for s in tuple(account.strands)]
        parents = {strand.parent for strand in strands}  # they wait for their children
        waiting = [s for s in strands if s is not running and (s.doing or s not in parents)]
        chosen = self.random.sample(waiting, min(len(waiting), STRANDS_AT_A_LOOK))
        for strand in chosen:
            own = stacks.ending_at(frames.get(strand.thread)) if strand.thread else strand.frames()
            if (stack := stacks.frozen(own)) or strand.doing:
                stack = _callers(strand) + stack
                if not self._was_working(strand, stack):
                    value = seconds * len(waiting) / len(chosen)
                    verb = strand.verb if strand.doing else ""
                    self._add(strand, strand.doing or "other", stack, value, verb)

    def _was_working(self, strand: Strand, stack: Stack) -> bool:
        """The timer's handler runs on the loop's thread alone, so this samples the others' CPU."""
        if strand.clock is None or strand.doing:
            return False
        cpu = time.clock_gettime(strand.clock)
        if cpu - strand.sampled_cpu < LEAST_THREAD_CPU:
            return False
        self._add(strand, "cpu", stack, cpu - strand.sampled_cpu)
        strand.sampled_cpu, strand.last_seen = cpu, stack
        return True

    def on_job_end(self, strand: Strand, function: object) -> None:
        while isinstance(function, partial):
            function = function.func
        code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
        stack = strand.last_seen or (((code, code.co_firstlineno),) if code else ())
        if stack or function:  # a whole WSGI request that was never seen could be anywhere
            self._add(strand, "cpu", stack, time.thread_time() - strand.sampled_cpu)

    def on_blocked(self, strand: Strand, share: float) -> None:
        seen, strand.seen_running = strand.seen_running, []
        for stack, doing, seconds in seen if share else ():
            self._add(strand, "blocked", stack, seconds * share, doing)

    def on_query(self, strand: Strand) -> None:
        stack = _callers(strand) + stacks.frozen(stacks.through_greenlets(sys._getframe(1)))
        budget.steps -= 1
        counts = strand.account.queried_from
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
        if (strand := accounts.current.get()) and record.exc_info and record.exc_info[0]:
            kind, _, trace = record.exc_info
            stack = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(trace))
            self._add(strand, "exceptions", stack, 1, kind.__name__)


def _on_timer(_number: int, frame: FrameType | None) -> None:
    # It interrupts the app's code, which must see no exception of ours.
    with suppress(RecursionError):
        if isinstance(accounts.listener, Sampler):
            accounts.listener.on_timer(frame)


def _callers(strand: Strand) -> Stack:
    """Where the strands that started this one wait."""
    stack: Stack = ()
    parent = strand.parent
    while parent and len(stack) < stacks.DEEPEST:
        stack, parent = stacks.frozen(parent.frames()) + stack, parent.parent
    return stack
