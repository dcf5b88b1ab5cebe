"""When each request is due. Time 0 ends the warm-up, so the warm-up's slots are negative."""

import math
import random
from collections.abc import Iterator


def even(rate: float, start: float, end: float, phase: float = 0.0) -> Iterator[float]:
    """`phase`, from 0 to 1, shifts the slots, so that several timetables interleave."""
    return ((slot + phase) / rate for slot in _numbers(rate, start, end, phase))


def poisson(
    rate: float, start: float, end: float, seed: str, phase: float = 0.0
) -> Iterator[float]:
    """As many slots as `even` gives, each at a time of its own choosing.

    That is a Poisson process with its total fixed, so that no run is lighter than was asked for.
    """
    chance, due = random.Random(seed).random, start
    for left in range(len(_numbers(rate, start, end, phase)), 0, -1):
        due += (end - due) * (1 - (1 - chance()) ** (1 / left))  # the earliest of those left
        yield due


def _numbers(rate: float, start: float, end: float, phase: float) -> range:
    return range(*(math.ceil(round(edge * rate - phase, 6)) for edge in (start, end)))
