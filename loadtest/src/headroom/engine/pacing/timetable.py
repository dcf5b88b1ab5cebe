"""When each request is due. Time 0 ends the warm-up, so the warm-up's slots are negative."""

import math
import random
from collections.abc import Iterator


def even(rate: float, start: float, end: float, phase: float = 0.0) -> Iterator[float]:
    """`phase`, from 0 to 1, shifts the slots, so that several timetables interleave."""
    first, last = (math.ceil(round(edge * rate - phase, 6)) for edge in (start, end))
    return ((slot + phase) / rate for slot in range(first, last))


def poisson(rate: float, start: float, end: float, seed: str) -> Iterator[float]:
    gap = random.Random(seed).expovariate
    due = start + gap(rate)
    while due < end:
        yield due
        due += gap(rate)
