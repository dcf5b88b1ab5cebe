"""Compares the workers' memory: how much they hold, and how much more after each request."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from headroom.analysis.comparison.figures import LEAST_PAIRS, Outcome

_WORSE_SHARE, _WORSE_BYTES = 0.2, 30 * 2**20
_LEAK = 500  # bytes a request
_LEAST_LEAKED = 2**20  # in each stretch; an allocator takes memory in lumps
_STRETCHES = 3


def size(pairs: Sequence[tuple[float, float]]) -> Outcome:
    """Each pair is the base's bytes and the new version's, after one turn."""
    was, now = (median(side) for side in zip(*pairs[-3:], strict=True))
    growth = (now - was) / max(was * _WORSE_SHARE, _WORSE_BYTES)
    return Outcome(was, now, "worse" if growth >= 1 else "fine", growth=growth)


def leak(pairs: Sequence[tuple[float, float]], requests_a_turn: float) -> Outcome:
    """It is worse if it gained on the base in every stretch of the turns."""
    if len(pairs) < LEAST_PAIRS:
        return Outcome(None, None, "undecided", is_clear=False)
    edges = [round((len(pairs) - 1) * n / _STRETCHES) for n in range(_STRETCHES + 1)]
    gains = [
        (pairs[b][1] - pairs[b][0] - (pairs[a][1] - pairs[a][0]))
        / max(_LEAK * (b - a) * requests_a_turn, _LEAST_LEAKED)
        for a, b in pairwise(edges)
    ]
    requests = (len(pairs) - 1) * requests_a_turn
    was, now = (max(b - a, 0) / requests for a, b in zip(pairs[0], pairs[-1], strict=True))
    if min(gains) >= 1:
        # A cache that is filling looks the same at first, so a small leak takes every turn.
        return Outcome(was, now, "worse", is_clear=min(gains) >= 5, growth=min(gains))
    if median(gains) >= 1 and gains[-1] >= 1:
        return Outcome(was, now, "undecided", is_clear=False)
    return Outcome(was, now)
