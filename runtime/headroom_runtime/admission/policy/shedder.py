"""The one rule of overload: who in a queue goes next, and who has waited too long.

A long queue is not yet overload, so nothing is refused until a request has waited the whole limit.
From then on only a short wait is allowed. But clients that are refused come back, so refusals
cannot show that they are still needed. A trial can: it refuses nobody, and sees if the queue grows.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import count
from math import ceil, inf
from time import monotonic, time
from typing import Generic, TypeVar

from headroom_runtime.admission.policy.allowance import Allowance
from headroom_runtime.admission.policy.overload import CHANCE, ROUGHLY, Arrivals, Overload
from headroom_runtime.admission.policy.pacer import LONG_TURN

Waiter = TypeVar("Waiter")

SHORT_WAIT = 0.1
CALM_AFTER = 1.0  # with no refusal
# Trials are at the same moments everywhere. nginx would steer requests away from a worker that
# held one alone, and its queue would seem stable.
TRIAL_EVERY, LONGEST_TRIAL, TRIAL_OF_LIMIT = 3.0, 1.5, 0.75
RELAPSE_WITHIN = 3 * TRIAL_EVERY  # of the last refusal
# Clients that pause for longer than a trial look like overload, so now and then growth is ignored.
IGNORE_GROWTH_EVERY = 20


def shared_clock() -> Callable[[], float]:
    """It never jumps, and agrees with the one on other machines."""
    offset = time() - monotonic()
    return lambda: monotonic() + offset


class Shedder(Generic[Waiter]):
    def __init__(self, limit: float, is_paced: bool = False) -> None:
        self.limit, self.is_paced, self.allowance = limit, is_paced, Allowance(limit)
        # Oldest first, each with when it came and how many had started by then.
        self.waiting = OrderedDict[Waiter, tuple[float, int]]()
        self.starts = 0
        self.is_shedding = self.is_on_trial = False
        self.overloaded_at = self._refused_at = -inf  # the first is when it last found so
        self._steps: Iterator[float] = iter(())
        self._next_step = self._trial_began = self._reviewed_at = inf
        self._arrivals = Arrivals(inf, inf)  # in the second half of a trial
        self._peak_demand = 0.0

    def join(self, waiter: Waiter, since: float, now: float) -> None:
        self.waiting[waiter] = since, self.starts
        self._arrivals.note(since)
        self.allowance.note_join(len(self.waiting), now)
        is_calm = self.is_shedding and not self.is_on_trial and now > self._refused_at + CALM_AFTER
        if is_calm and self.longest_wait(now) < SHORT_WAIT:  # or the loop was too busy to refuse
            self.is_shedding, self._next_step = False, inf

    def next_up(self) -> Waiter:
        """In a trial the newest goes first, so that those who are served are served quickly."""
        return next(reversed(self.waiting) if self.is_on_trial else iter(self.waiting))

    def start(self, waiter: Waiter, now: float) -> None:
        self.starts += 1
        self.allowance.note_start(now - self.waiting.pop(waiter)[0], now)

    def overdue(self, now: float) -> Waiter | None:
        self.review(now)
        oldest = next(iter(self.waiting), None)
        return oldest if oldest is not None and now >= self.deadline(oldest) else None

    def refuse(self, waiter: Waiter, now: float) -> None:
        if not self.is_shedding:
            self._shed(now)
        del self.waiting[waiter]
        self._refused_at = now

    def deadline(self, waiter: Waiter) -> float:
        """When to ask again who is `overdue`."""
        since = self.waiting[waiter][0]
        if not self.is_shedding:
            return self.allowance.deadline(since, len(self.waiting))
        short = since + min(SHORT_WAIT, self.limit)
        is_held = self.is_on_trial and short > self._trial_began
        return max(short, self._next_step) if is_held else short

    def longest_wait(self, now: float) -> float:
        return now - next(iter(self.waiting.values()))[0] if self.waiting else 0

    def follow(self, now: float) -> None:
        """Another worker is overloaded. nginx sends it the excess, so this one would never know."""
        if not self.is_shedding and self.longest_wait(now) > SHORT_WAIT:
            arriving, starting = self._rates(now)
            if arriving > starting * (1 + CHANCE):
                self._shed(now)

    def review(self, now: float) -> None:
        """Begin and end the trials that are due."""
        while self._next_step <= now:
            self._reviewed_at = now
            self._next_step = next(self._steps, inf)

    def _rates(self, now: float) -> tuple[float, float]:
        """Arrivals and starts a second, for as long as the oldest has waited."""
        since, starts = next(iter(self.waiting.values()))
        newest, _ = next(reversed(self.waiting.values()))  # a busy loop has yet to see later ones
        arriving = len(self.waiting) / max(newest - since, (now - since) / ROUGHLY, SHORT_WAIT)
        return arriving, (self.starts - starts) / max(now - since, SHORT_WAIT)

    def _shed(self, now: float) -> None:
        is_relapse = now < self._refused_at + RELAPSE_WITHIN
        arriving, starting = self._rates(now)
        self._peak_demand = max(arriving, self._peak_demand) if is_relapse else arriving
        self.is_shedding, self.overloaded_at, self._refused_at = True, now, now
        # A pacer slows the starts as an overload begins, which would look like a stall.
        overload = Overload(arriving, inf if self.is_paced else starting, self._peak_demand)
        self._steps = self._trials(now, overload)
        self._next_step = next(self._steps)

    def _trials(self, shed_at: float, overload: Overload) -> Iterator[float]:
        """Yields each time at which to go on."""
        seconds = min(self.limit * TRIAL_OF_LIMIT, LONGEST_TRIAL)
        first = ceil(shed_at / TRIAL_EVERY)
        began = (first - 1) * TRIAL_EVERY
        if self.is_paced and shed_at < began + seconds / 2:
            # It is too late to be judged, but its refusals would draw load from the others' trial.
            self.is_on_trial, self._trial_began = True, began
            yield began + seconds
            self.is_on_trial, self._refused_at = False, began + seconds
        for number in count(first):
            began, starts = number * TRIAL_EVERY, self.starts
            yield began
            is_too_soon_to_tell = self.is_paced and began < shed_at + seconds / 2
            is_stuck = self.starts == starts and not is_too_soon_to_tell
            if is_stuck and began < self._refused_at + CALM_AFTER:
                continue  # a dependency is down, so a quick refusal is better
            self.is_on_trial, self._trial_began, starts = True, began, self.starts
            half_time, ends = began + seconds / 2, began + seconds
            self._arrivals = Arrivals(half_time, ends)
            yield half_time  # until then, clients that backed off are coming back
            early_starts = self.starts - starts
            yield ends
            all_starts = self.starts - starts
            capacity = all_starts / seconds
            late_starts: float = all_starts - early_starts
            if self.is_paced:
                late_starts = min(late_starts, all_starts / 2)  # they come in bursts
                ends = self._reviewed_at + LONG_TURN
                yield ends  # a loop has yet to see those who came during its last turn
            self.is_on_trial = False
            growth = self._arrivals.rate(is_behind=self.is_paced) - late_starts / (seconds / 2)
            is_stable = overload.is_over(capacity, growth) or number % IGNORE_GROWTH_EVERY == 0
            if is_stable and len(self.waiting) <= capacity * self.limit * ROUGHLY:
                self.allowance.grant(seconds, ends)
                break
            self.overloaded_at = self._refused_at = ends
        self.is_shedding = False
