"""Finds what grows for as long as the load goes on: work that is put off, and memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from headroom.analysis.diagnosis.profile import Pile, Profile, WorkerUsage
from headroom.options.units import show_bytes, show_number, show_time
from headroom.result import Check, MemoryGrowth, Note

_PARTS = 4
_LEAST_PART = 0.4  # of the mean growth; a cache that fills up, or one jump, is no steady growth
_LEAST_ITEMS = 20
_BEYOND_CHANCE = 3  # standard deviations of a pile that is stable
_LEAST_BYTES = 3 * 2**20


@dataclass
class Backlog:
    pile: Pile
    first: float
    last: float
    each_second: float

    def __str__(self) -> str:
        return (
            f"{self.pile} grew from {self.first:,.0f} to {self.last:,.0f}, "
            f"by {show_number(self.each_second)} a second"
        )


def backlog(profile: Profile, duration: float) -> Backlog | None:
    """A handler's own tasks pile up with it, so it comes before them."""
    found = []
    for pile in {pile for usage in profile.usage for pile in usage.piles}:
        sizes = _in_parts(profile.usage, duration, lambda usage, p=pile: usage.piles.get(p, 0))
        if (each_second := _steady_growth(sizes, duration)) and sizes[-1] - sizes[0] >= max(
            _LEAST_ITEMS, _BEYOND_CHANCE * math.sqrt(sizes[0] + sizes[-1])
        ):
            found.append(Backlog(pile, sizes[0], sizes[-1], each_second))
    return max(found, key=lambda b: (b.pile.kind == "handlers", b.each_second), default=None)


def checks(profile: Profile, duration: float) -> Iterator[Check]:
    if found := backlog(profile, duration):
        yield Check("backlog", "finishes its work", "fail", f"work piles up: {found}")


def memory(profile: Profile, duration: float, rate: float) -> MemoryGrowth | None:
    """Of the instance that grew fastest."""
    found = []
    for source, status in profile.statuses.items():
        lines = [usage for usage in profile.usage if usage.worker[0] == source]
        sizes = _in_parts(lines, duration, lambda usage: usage.memory)
        if (each_second := _steady_growth(sizes, duration)) and sizes[-1] - sizes[0] > _LEAST_BYTES:
            each_request = each_second * len(profile.statuses) / rate
            found.append(MemoryGrowth(each_second, each_request, sizes[-1], status.memory_limit))
    return max(found, key=lambda growth: growth.each_second, default=None)


def outgrown(profile: Profile) -> int:
    """How many workers were above MAX_WORKER_MEMORY. Their replacement hides a steady growth."""
    limits = {source: s.max_worker_memory or math.inf for source, s in profile.statuses.items()}
    return len({usage.worker for usage in profile.usage if usage.memory > limits[usage.worker[0]]})


def memory_warning(growth: MemoryGrowth, whose_limit: str) -> Note:
    message = f"memory grew steadily, by {show_bytes(growth.each_second)} a second "
    message += f"({show_bytes(growth.each_request)} a request), to {show_bytes(growth.reached)}"
    if growth.limit:
        left = (growth.limit - growth.reached) / growth.each_second
        limit = f"{whose_limit} of {show_bytes(growth.limit)}"
        message += (
            f"; it would reach {limit} in {show_time(left)}" if left > 0 else f", past {limit}"
        )
    return Note("memory_grows", message)


def _in_parts(
    lines: Iterable[WorkerUsage], duration: float, value: Callable[..., float]
) -> list[float]:
    """The sum over the workers in each part of the run. One that was replaced is left out."""
    workers: defaultdict[object, defaultdict[int, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for usage in lines:
        if 0 <= usage.at < duration:
            workers[usage.worker][int(usage.at / duration * _PARTS)].append(value(usage))
    whole = [parts for parts in workers.values() if len(parts) == _PARTS]
    return [sum(median(parts[part]) for parts in whole) for part in range(_PARTS)]


def _steady_growth(sizes: Sequence[float], duration: float) -> float | None:
    """In a second."""
    mean = (sizes[-1] - sizes[0]) / (_PARTS - 1)
    is_steady = mean > 0 and all(b - a >= mean * _LEAST_PART for a, b in pairwise(sizes))
    return mean * _PARTS / duration if is_steady else None
